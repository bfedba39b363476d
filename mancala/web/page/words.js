// What the page says. Pits are numbered from 1, in each side's sowing order.

import { AGAIN, marginOf, pitsOf, viewOf } from "./rules.js";

export const stones = (count) => `${count} ${count === 1 ? "stone" : "stones"}`;

const player = (isHuman) => (isHuman ? "You" : "The computer");

/** What has just happened in the game, or what to do if nothing has. */
export function detail(game) {
  if (game.moves.length === 0) return game.humanToMove ? "Choose a pit to sow." : "";
  return [lastTurn(game), lastStones(game)].filter(Boolean).join(" ");
}

function lastTurn({ moves, human }) {
  const last = moves.at(-1);
  const turn = moves.slice(moves.findLastIndex(({ side }) => side !== last.side) + 1);
  const who = player(last.side === human);
  const pits = turn.map(({ action }) => action + 1).join(", then ");
  if (last.captured) return `${who} sowed pit ${pits}, and captured ${stones(last.captured)}.`;
  return `${who} sowed pit ${pits}${last.follows === AGAIN ? ", ending in the store" : ""}.`;
}

/** A game ends when a row is empty, so at most one side has stones left to bank. */
function lastStones({ moves, human }) {
  const { side, banked } = moves.at(-1);
  const count = banked.own + banked.other;
  if (count === 0) return "";
  const banker = banked.own > 0 ? side : 1 - side;
  return `${player(banker === human)} banked the last ${count === 1 ? "stone" : stones(count)}.`;
}

/** How much of a file has arrived, in bytes. The `total` is 0 if it is not known. */
export function downloaded({ received, total }) {
  const megabytes = (bytes) => (bytes / 1e6).toFixed(1);
  return `${megabytes(received)}${total ? ` of ${megabytes(total)}` : ""} MB`;
}

export function headline(game) {
  if (game.humanToMove) return game.moves.at(-1)?.follows === AGAIN ? "Go again" : "Your turn";
  if (!game.finished) return "Thinking";
  const board = viewOf(game.position, game.human);
  const [own, other] = [board[pitsOf(board)], board.at(-1)];
  if (marginOf(board) === 0) return `A draw, ${own}–${other}`;
  return own > other ? `You win, ${own}–${other}` : `The computer wins, ${other}–${own}`;
}

/** A `value` and proven bounds on the final margin, all the person's, in words. */
export function outlook({ value, low, high }) {
  if (low === high && low === 0) return "A draw with best play";
  if (low === high) return `You ${low > 0 ? "win" : "lose"} by ${Math.abs(low)} with best play`;
  if (low > 0) return "You can force a win";
  if (high < 0) return "The computer can force a win";
  if (Math.abs(value) < 0.15) return "About even";
  const who = value > 0 ? "you" : "the computer";
  return Math.abs(value) < 0.5 ? `Slightly favours ${who}` : `Favours ${who}`;
}
