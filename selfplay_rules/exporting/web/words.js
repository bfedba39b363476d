// What the page says of a game that has no words of its own.

import { CHANCE } from "./game.js";
import { number } from "./phrases.js";

const MOVES_TOLD = 3;

function who({ player, human }, seat) {
  return seat === human ? "You" : player.players === 2 ? "The computer" : `Seat ${seat + 1}`;
}

export function headline(game) {
  if (!game.finished)
    return game.humanToMove ? "Your turn" : game.mover === CHANCE ? "Rolling" : "Thinking";
  const { player, scores, human } = game;
  if (player.isCooperative) return `Your score is ${number(scores[human])}`;
  const rival = scores.reduce(
    (best, score, seat) => (seat !== human && score > (scores[best] ?? -Infinity) ? seat : best),
    -1,
  );
  const lead = scores[human] - scores[rival];
  const margin =
    player.stakes > 1 && !player.scoresEachSeat ? ` by ${number(Math.abs(scores[human]))}` : "";
  if (lead === 0) return player.players === 2 ? "A draw" : "You share first place";
  return lead > 0 ? `You win${margin}` : `${who(game, rival)} wins${margin}`;
}

/** What has happened since the person last moved, or what to do if nothing has. */
export function detail(game) {
  const { moves, human, player } = game;
  if (game.finished && player.scoresEachSeat) {
    return game.scores.map((score, seat) => `${who(game, seat)}: ${number(score)}.`).join(" ");
  }
  const since = moves.slice(
    Math.max(
      moves.findLastIndex(({ seat }) => seat === human),
      0,
    ),
  );
  const told = since.slice(-MOVES_TOLD).map((move) => {
    return `${move.seat === CHANCE ? "Chance gave" : `${who(game, move.seat)} played`} ${game.nameOf(move)}.`;
  });
  return told.join(" ") || (game.humanToMove ? "Choose a move." : "");
}

export const hint = (game, action) => `Hint: play ${game.player.actionNames[action]}.`;

export const help = (player) => player.page.help.split(/\n\s*\n/).filter((text) => text.trim());

export function keys({ actionNames }) {
  return actionNames.every((name) => /^\d$/.test(name)) ? "A move's number plays it." : "";
}

/** The file to download, or null if there is none yet. */
export function log(game) {
  if (game.moves.length === 0) return null;
  return {
    name: `${game.player.game}_games.txt`,
    text: `${game.moves.map((move) => game.nameOf(move)).join(" ")}\n`,
  };
}
