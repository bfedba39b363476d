// What the page says. Pits are numbered from 1, in each side's sowing order.

import { AGAIN, marginOf, pitsOf, viewOf } from "./rules.js";

export const stones = (count) => `${count} ${count === 1 ? "stone" : "stones"}`;

/** The moves of the latest turn, as a sentence. */
export function lastTurn({ moves, human }) {
  const last = moves.at(-1);
  if (!last) return "";
  const turn = moves.slice(moves.findLastIndex(({ side }) => side !== last.side) + 1);
  const who = last.side === human ? "You" : "The computer";
  const pits = turn.map(({ action }) => action + 1).join(", then ");
  if (last.captured) return `${who} sowed pit ${pits}, and captured ${stones(last.captured)}.`;
  return `${who} sowed pit ${pits}${last.follows === AGAIN ? ", ending in the store" : ""}.`;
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
