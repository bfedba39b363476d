// Kalah for any number of pits, in the terms of mancala/engine/rules.py.
//
// A board is a Uint8Array in the mover's view: own pits, own store, other pits, other store.
// A position is { board, side }. An action is an own pit, from 0. A margin is the mover's store
// minus the other's.

/** What follows a move: the other side's turn, an extra turn, or the end of the game. */
export const PASSED = 0;
export const AGAIN = 1;
export const OVER = 2;

export const pitsOf = (board) => (board.length >> 1) - 1;
export const marginOf = (board) => board[pitsOf(board)] - board[board.length - 1];
export const isFinished = (board) => rowStones(board, 0) === 0;
export const stonesInPlay = (board) => rowStones(board, 0) + rowStones(board, board.length >> 1);
export const lastPocket = (board, action) => (action + board[action]) % (board.length - 1);

/** Stones in the row that begins at pocket `first`. */
export function rowStones(board, first) {
  let stones = 0;
  for (let pit = pitsOf(board) - 1; pit >= 0; pit--) stones += board[first + pit];
  return stones;
}

export function legalActions(board) {
  const actions = [];
  for (let pit = 0; pit < pitsOf(board); pit++) if (board[pit]) actions.push(pit);
  return actions;
}

/** Change `board` to the other side's view, and return it. */
export function turnRound(board) {
  const half = board.length >> 1;
  for (let pocket = 0; pocket < half; pocket++) {
    const stones = board[pocket];
    board[pocket] = board[pocket + half];
    board[pocket + half] = stones;
  }
  return board;
}

/**
 * Play a legal action of a variant in place, keeping the view. Returns PASSED, AGAIN or OVER.
 * `story`, if given, receives the pockets `sown` in order, the stones `captured` and, at the end of
 * the game, the stones `banked` from the `own` row and the `other`.
 */
export function sow(board, action, { emptyCapture }, story = null) {
  const pits = pitsOf(board);
  let last = action;
  let stones = board[action];
  board[action] = 0;
  for (; stones > 0; stones--) {
    last = last < 2 * pits ? last + 1 : 0;
    board[last]++;
    story?.sown.push(last);
  }
  const facing = 2 * pits - last;
  if (last < pits && board[last] === 1 && (board[facing] > 0 || emptyCapture)) {
    if (story) story.captured = board[facing] + 1;
    board[pits] += board[facing] + 1;
    board[last] = board[facing] = 0;
  }
  const own = rowStones(board, 0);
  const other = rowStones(board, pits + 1);
  if (own > 0 && other > 0) return last === pits ? AGAIN : PASSED;
  if (story) story.banked = { own, other };
  board[pits] += own;
  board[2 * pits + 1] += other;
  for (let pit = 0; pit < pits; pit++) board[pit] = board[pits + 1 + pit] = 0;
  return OVER;
}

export function startPosition({ pits, stones }) {
  const board = new Uint8Array(2 * pits + 2).fill(stones);
  board[pits] = board[2 * pits + 1] = 0;
  return { board, side: 0 };
}

/**
 * A move and what came of it: the position `after` it, what `follows`, and the story that `sow`
 * tells, in the mover's view. A finished board stays in the last mover's view.
 */
export function play({ board, side }, action, variant) {
  const after = { board: board.slice(), side };
  const move = { side, action, after, sown: [], captured: 0, banked: { own: 0, other: 0 } };
  move.follows = sow(after.board, action, variant, move);
  if (move.follows === PASSED) {
    turnRound(after.board);
    after.side = 1 - side;
  }
  return move;
}

/** A copy of the position's board as `viewer` sees it. Side 0's view is the client's order. */
export function viewOf({ board, side }, viewer) {
  return side === viewer ? board.slice() : turnRound(board.slice());
}

/** The side that won a finished position, or -1 for a draw. */
export function winnerOf({ board, side }) {
  const margin = marginOf(board);
  if (margin === 0) return -1;
  return margin > 0 ? side : 1 - side;
}
