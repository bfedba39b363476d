// Joins the game, the board, the engine and the controls.

import { BoardView } from "./board.js";
import { Engine } from "./engine.js";
import { History } from "./history.js";
import { LEVELS } from "./levels.js";
import { marginOf, viewOf } from "./rules.js";
import { recall, remember } from "./storage.js";
import { detail, downloaded, headline, outlook } from "./words.js";

const WEIGHTS = "mancala_weights.bin.gz";
const LOG_FILE = "mancala_games.jsonl";
/** Before the computer moves, so that each move of a run can be followed. */
const PAUSE_MS = 300;

const $ = (id) => document.getElementById(id);
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

let engine, view, games;
/** Stands for the position in play. Work begun for an earlier one is dropped when it ends. */
let turn = null;

const levelName = () => document.querySelector("[name=level]:checked").value;

/** The state is one of loading, human, sowing, computer, over and failed. */
function setState(state) {
  document.body.dataset.state = state;
  view.enable(state === "human");
  const available = { hint: state === "human", undo: games.canUndo, download: state === "over" };
  for (const [id, can] of Object.entries(available)) $(id).setAttribute("aria-disabled", !can);
}

function say(title, text) {
  $("headline").textContent = title;
  $("detail").textContent = text;
}

function fail(error) {
  turn = null;
  setState("failed");
  say("Something went wrong", error.message);
}

function save() {
  remember({ ...games.toJSON(), level: levelName(), evaluation: $("show-evaluation").checked });
}

/** `value` is the person's, from -1 to 1. */
function showEvaluation(value, text) {
  const share = Math.round(50 * (1 + Math.max(-1, Math.min(1, value))));
  $("meter").style.setProperty("--share", share / 100);
  $("meter").setAttribute("aria-valuenow", share);
  $("meter").setAttribute("aria-valuetext", text);
  $("outlook").textContent = text;
}

function showAnalysis({ value, low, high }) {
  const { humanToMove } = games.game;
  const own = humanToMove ? { value, low, high } : { value: -value, low: -high, high: -low };
  showEvaluation(own.value, outlook(own));
}

/** Take up the game's position, after acting out the `move` that led to it. */
async function advance(move = null) {
  const current = (turn = {});
  const { game } = games;
  const { position, human } = game;
  save();
  view.mark("hinted", null);
  const last = game.moves.at(-1);
  view.mark("played", last ? view.pocketOf(last.action, last.side === human) : null);
  // The search runs while the stones move. On the person's turn it is for the bar and the hint.
  const level = LEVELS[game.humanToMove ? "full" : levelName()];
  current.analysis = game.finished ? null : engine.think(position.board, level);
  if (move) {
    setState("sowing");
    await view.animate(move, move.side === human);
    if (turn !== current) return;
  } else {
    showEvaluation(0, "Weighing up");
  }

  const board = viewOf(position, human);
  view.show(board);
  say(headline(game), detail(game));
  if (game.finished) {
    setState("over");
    showEvaluation(Math.sign(marginOf(board)), "Game over");
    return;
  }
  setState(game.humanToMove ? "human" : "computer");
  const [analysis] = await Promise.all([current.analysis, game.humanToMove || sleep(PAUSE_MS)]);
  if (turn !== current) return;
  showAnalysis(analysis);
  if (!game.humanToMove) proceed(game.play(analysis.action));
}

function proceed(move) {
  advance(move).catch(fail);
}

async function hint() {
  const current = turn;
  const analysis = await current.analysis;
  if (turn !== current) return;
  view.mark("hinted", analysis.action);
  say(headline(games.game), `Hint: sow pit ${analysis.action + 1}.`);
}

function undo() {
  games.undo();
  proceed();
}

function download() {
  const log = new Blob([games.game.logLine()], { type: "application/jsonl" });
  const url = URL.createObjectURL(log);
  Object.assign(document.createElement("a"), { href: url, download: LOG_FILE }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

function newGame(human) {
  games.begin(human);
  proceed();
  view.focus();
  $("table").scrollIntoView({ block: "nearest" });
}

function applyEvaluationChoice() {
  $("evaluation").classList.toggle("concealed", !$("show-evaluation").checked);
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  const button = /^[1-9]$/.test(event.key)
    ? view.buttons[event.key - 1]
    : { h: $("hint"), u: $("undo") }[event.key.toLowerCase()];
  button?.click();
}

function connectControls() {
  const actions = {
    hint,
    undo,
    download,
    first: () => newGame(0),
    second: () => newGame(1),
    again: () => newGame(games.game.human),
  };
  for (const [id, action] of Object.entries(actions)) {
    $(id).onclick = () => $(id).getAttribute("aria-disabled") !== "true" && action();
  }
  $("settings").onchange = () => {
    applyEvaluationChoice();
    save();
  };
  document.onkeydown = onKey;
}

function showProgress({ received, total }) {
  if (total) $("progress").value = received / total;
  $("downloaded").textContent = downloaded({ received, total });
}

export async function start() {
  engine = new Engine();
  const { variant, shape } = await engine.load(WEIGHTS, showProgress);
  $("about").textContent = `A ${shape} network, running in your browser`;
  $("pit-keys").textContent = `1–${variant.pits}`;
  $("empty-capture").hidden = !variant.emptyCapture;

  const saved = recall();
  for (const radio of document.getElementsByName("level")) {
    if (radio.value === saved.level) radio.checked = true;
  }
  $("show-evaluation").checked = saved.evaluation !== false;
  applyEvaluationChoice();
  games = new History(variant, saved);
  view = new BoardView($("board"), variant, (action) => proceed(games.game.play(action)));
  connectControls();
  proceed();
}
