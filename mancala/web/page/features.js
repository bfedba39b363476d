// The client's input features: 56 for six pits. docs/reference/formats.md lists them.

import { lastPocket, pitsOf, sow, turnRound } from "./rules.js";

const LONGEST_CHAIN = 6;

export const featureCount = (pits) => 9 * pits + 2;

const endsInStore = (board, pit) => board[pit] > 0 && lastPocket(board, pit) === pitsOf(board);

export class Encoder {
  constructor(variant) {
    const { pits, stones } = variant;
    this.variant = variant;
    this.pits = pits;
    this.total = 2 * pits * stones;
    this.row = new Float32Array(featureCount(pits));
    this.view = new Uint8Array(2 * pits + 2);
    this.trial = new Uint8Array(2 * pits + 2);
  }

  /** The features of a board in the mover's view. The next call overwrites them. */
  encode(board) {
    const { pits, row, view } = this;
    row.fill(0);
    for (let pocket = 0; pocket < board.length; pocket++) row[pocket] = board[pocket] / this.total;
    this.#encodeMoves(board, board.length);
    for (let action = 0; action < pits; action++) {
      if (!endsInStore(board, action)) continue;
      row[board.length + 3 * pits + action] = this.#chain(board, action) / LONGEST_CHAIN;
    }
    view.set(board);
    this.#encodeMoves(turnRound(view), board.length + 4 * pits);
    return row;
  }

  #encodeMoves(board, first) {
    const { pits, row, total } = this;
    for (let action = 0; action < pits; action++) {
      if (board[action] === 0) continue;
      const at = first + 3 * action;
      const last = lastPocket(board, action);
      const facing = board[2 * pits - last];
      if (last === pits) row[at] = 1;
      // The client reads both pits before sowing, so it is wrong for a move that wraps.
      const captures = facing > 0 || this.variant.emptyCapture;
      if (last < pits && board[last] === 0 && captures) row[at + 1] = (facing + 1) / total;
      row[at + 2] = this.#gain(board, action) / total;
    }
  }

  #gain(board, action) {
    this.trial.set(board);
    sow(this.trial, action, this.variant);
    return this.trial[this.pits] - board[this.pits];
  }

  /** Length of the greedy run of moves that end in the store, the first being `action`. */
  #chain(board, action) {
    const now = this.view;
    now.set(board);
    for (let length = 1; length < LONGEST_CHAIN; length++) {
      sow(now, action, this.variant);
      let most = 0;
      for (let pit = 0; pit < this.pits; pit++) {
        const gain = endsInStore(now, pit) ? this.#gain(now, pit) : 0;
        if (gain > most) {
          most = gain;
          action = pit;
        }
      }
      if (most === 0) return length;
    }
    return LONGEST_CHAIN;
  }
}
