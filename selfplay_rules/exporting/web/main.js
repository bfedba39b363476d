// Joins the player, the game, the board and the controls.
//
// A game with a board of its own replaces view.js, words.js, board.css and icon.svg.

import { CHANCE } from "./game.js";
import { History } from "./history.js";
import { downloaded, outlook, seatName } from "./phrases.js";
import { fetchWeights, load } from "./player.mjs";
import { recall, remember } from "./storage.js";
import { Thinker } from "./thinker.js";
import { View } from "./view.js";
import * as words from "./words.js";

/** The strongest level, which also gives the hint and the evaluation on the person's turn. */
const FULL = { milliseconds: 600 };
/** Before the computer or the dice move, so that each move of a run can be followed. */
const [PAUSE_MS, SOLO_PAUSE_MS] = [300, 40];
/** After the page has jumped, a second tap would land on something that nobody aimed at. */
const SETTLING_MS = 500;

const $ = (id) => document.getElementById(id);
const create = (tag, properties) => Object.assign(document.createElement(tag), properties);
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

let player, thinker, levels, view, games;
/** Stands for the position in play. Work begun for an earlier one is dropped when it ends. */
let turn = new AbortController();
let settled = 0;

const levelName = () => document.querySelector("[name=level]:checked").value;

/** The state is one of loading, human, moving, dice, computer, over, stuck, and failed to load. */
function setState(state) {
  document.body.dataset.state = state;
  view.enable(state === "human" ? player.legal(games.game.position) : []);
  const available = {
    hint: state === "human",
    undo: games.canUndo,
    redo: games.canRedo,
    download: words.log(games.game) !== null,
  };
  for (const [id, can] of Object.entries(available)) $(id).setAttribute("aria-disabled", !can);
}

function say(title, text) {
  $("headline").textContent = title;
  $("detail").textContent = text;
}

function fail(error) {
  if (error.name === "AbortError") return;
  turn.abort();
  setState("stuck");
  say("Something went wrong", error.message);
}

function save() {
  const choices = { level: levelName(), evaluation: $("show-evaluation").checked };
  remember(player.game, { ...games.toJSON(), ...choices });
}

/** `value` is the person's, from -1 to 1. */
function showEvaluation(value, text) {
  const share = Math.round(50 * (1 + Math.max(-1, Math.min(1, value))));
  $("meter").style.setProperty("--share", share / 100);
  $("meter").setAttribute("aria-valuenow", share);
  $("meter").setAttribute("aria-valuetext", text);
  $("outlook").textContent = text;
}

/** Another seat's value says nothing of the person's, unless their scores are opposite. */
function showChoice({ value, bounds: [low, high] = [-Infinity, Infinity] }) {
  if (games.game.humanToMove) showEvaluation(value, outlook(player, value, low, high));
  else if (!player.scoresEachSeat) showEvaluation(-value, outlook(player, -value, -high, -low));
}

/** Take up the game's position. With a `note` it is shown at once, and else its last move is acted out. */
async function advance(note) {
  turn.abort();
  const { signal } = (turn = new AbortController());
  const { game } = games;
  const after = async (work) => (await work, signal.throwIfAborted());
  save();
  // The search runs while the pieces move. On the person's turn it is for the bar and the hint.
  const budget = game.humanToMove ? FULL : levels[levelName()];
  const choice =
    game.finished || game.mover === CHANCE
      ? null
      : thinker.ask({ position: game.position, budget });
  (turn.choice = choice)?.catch(fail);
  if (note === undefined) {
    setState("moving");
    await after(view.animate(game));
  } else {
    showEvaluation(0, "Weighing up");
  }

  view.show(game);
  say(words.headline(game), note || words.detail(game));
  if (game.finished) {
    setState("over");
    return showEvaluation(Math.sign(game.scores[game.human]), "Game over");
  }
  setState(game.humanToMove ? "human" : choice ? "computer" : "dice");
  await after(
    Promise.all([choice, game.humanToMove || sleep(player.players > 1 ? PAUSE_MS : SOLO_PAUSE_MS)]),
  );
  if (choice) showChoice(await choice);
  if (!game.humanToMove) play(choice ? (await choice).action : player.roll(game.position));
}

function proceed(note) {
  advance(note).catch(fail);
}

function play(action) {
  games.play(action);
  proceed();
}

async function hint() {
  const { signal, choice } = turn;
  const { action } = await choice.catch(() => ({}));
  if (signal.aborted) return;
  view.hint(action);
  say(words.headline(games.game), words.hint(games.game, action));
}

/** Undo or redo, and say so if that brings another game. */
function travel(direction, which) {
  const { id } = games.game;
  games[direction]();
  const seat = player.players > 1 ? `, in which ${seatName(player, games.game.human, true)}` : "";
  proceed(games.game.id === id ? "" : `This is the ${which} game${seat}.`);
}

function download() {
  const { name, text } = words.log(games.game);
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  create("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function newGame(human) {
  const before = scrollY;
  games.begin(human);
  proceed("");
  view.focus();
  $("table").scrollIntoView({ block: "nearest" });
  if (scrollY !== before) settled = performance.now() + SETTLING_MS;
}

function applyEvaluationChoice() {
  $("evaluation").classList.toggle("concealed", !$("show-evaluation").checked);
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
  // A key that is held would press a button again and again.
  if (event.key === "Enter" && event.repeat) return event.preventDefault();
  if (event.key.startsWith("Arrow") && event.target.matches("[type=radio]")) return;
  // A move that is called h, u or r has that key.
  if (view.onKey(event)) return event.preventDefault();
  if (!event.repeat)
    ({ h: $("hint"), u: $("undo"), r: $("redo") })[event.key.toLowerCase()]?.click();
}

function buildControls(saved) {
  const names = Object.keys(levels);
  const chosen = names.includes(saved.level) ? saved.level : names[(names.length - 1) >> 1];
  for (const value of names) {
    const label = $("levels").appendChild(create("label", {}));
    const radio = create("input", {
      type: "radio",
      name: "level",
      value,
      checked: value === chosen,
    });
    label.append(radio, value[0].toUpperCase() + value.slice(1));
  }
  for (let seat = 0; seat < player.players; seat++) {
    const textContent = seatName(player, seat);
    $("seats").append(
      create("button", { id: `seat-${seat}`, textContent, onclick: () => newGame(seat) }),
    );
  }
  $("help").append(...words.help(player).map((textContent) => create("li", { textContent })));
  $("keys").textContent = words.keys(player);
  $("about").textContent = `A ${player.network} network, running in your browser`;
  $("show-evaluation").checked = saved.evaluation !== false;
  document.body.classList.toggle("solo", player.players === 1);
  document.body.classList.toggle("scored", player.isCooperative || player.scoresEachSeat);
  applyEvaluationChoice();
}

function connectControls() {
  const actions = {
    hint,
    download,
    undo: () => travel("undo", "earlier"),
    redo: () => travel("redo", "later"),
    again: () => newGame(games.game.human),
    more: () => {
      $("settings").scrollIntoView();
      settled = performance.now() + SETTLING_MS;
    },
  };
  for (const [id, action] of Object.entries(actions)) {
    $(id).onclick = () => $(id).getAttribute("aria-disabled") !== "true" && action();
  }
  $("settings").onchange = () => {
    applyEvaluationChoice();
    save();
  };
  const guard = (event) => {
    if (!event.detail || performance.now() >= settled) return;
    event.preventDefault();
    event.stopPropagation();
  };
  document.addEventListener("click", guard, { capture: true });
  document.onkeydown = onKey;
}

function showProgress({ received, total }) {
  if (total) $("progress").value = received / total;
  $("downloaded").textContent = downloaded({ received, total });
}

export async function start() {
  thinker = new Thinker();
  const weights = fetchWeights(showProgress);
  const thinking = weights.then((bytes) => thinker.ask({ weights: bytes }));
  const ready = Promise.race([thinking, thinker.failure]);
  ready.catch(() => {}); // If both fail, this thread's error is the one that names a file.
  player = await load({ weights });
  await ready;
  const rated = Object.fromEntries(Object.keys(player.levels).map((level) => [level, { level }]));
  levels = { ...(player.page.levels ?? rated), full: FULL };
  const saved = recall(player.game);
  games = new History(player, saved);
  view = new View($("board"), player, play);
  buildControls(saved);
  connectControls();
  proceed("");
}
