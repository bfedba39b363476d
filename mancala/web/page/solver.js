// Exact endgames: null-window alpha-beta tests that share a transposition table (MTD(f); Plaat et
// al., 1996). As in mancala/engine/solver.py it works on gains, the margin still to be made, so boards
// that differ only in their stores share an entry.

import { AGAIN, marginOf, OVER, PASSED, sow, stonesInPlay, turnRound } from "./rules.js";

const TABLE_BITS = 20;
const LONGEST_LINE = 1000;
const CLOCK_EVERY = 512;
const BEYOND = 500;
const OUT_OF_TIME = Symbol("out of time");

/** A row in unary, which no other row shares, or 0 if that takes over 32 bits. */
function rowKey(board, first, pits) {
  let key = 0;
  let bits = pits;
  for (let pit = first; pit < first + pits; pit++) {
    key = ((key << 1) | 1) << board[pit];
    bits += board[pit];
  }
  return bits <= 32 ? key : 0;
}

/** Where an entry of four ints begins: two keys, the least gain and the most. */
function slotOf(own, other) {
  const mixed = Math.imul(own, 0x9e3779b1) ^ other;
  return (Math.imul(mixed ^ (mixed >>> 15), 0x85ebca6b) >>> (32 - TABLE_BITS)) << 2;
}

export class Solver {
  #table = new Int32Array(4 << TABLE_BITS);
  #bestActions = new Uint8Array(1 << TABLE_BITS);
  #plies = [];
  #deadline = 0;
  #untilClock = CLOCK_EVERY;

  constructor(variant) {
    this.variant = variant;
    this.pits = variant.pits;
  }

  /**
   * Narrow `known.low` and `known.high`, bounds on the mover's final margin on `known.board`,
   * until they meet or, with `signOnly`, give the result. Stops at `deadline`, a time of
   * performance.now(), and keeps what it has proven.
   */
  narrow(known, deadline, { signOnly = false } = {}) {
    const lead = marginOf(known.board);
    this.#deadline = deadline;
    try {
      let guess = signOnly ? 1 : lead;
      while (known.low < known.high && !(signOnly && known.low * known.high > 0)) {
        const target = Math.min(Math.max(guess, known.low + 1), known.high);
        guess = lead + this.#test(known.board, target - lead, 0);
        if (guess >= target) known.low = guess;
        else known.high = guess;
      }
    } catch (reason) {
      if (reason !== OUT_OF_TIME) throw reason;
    }
  }

  /** A bound on the mover's gain: from below if it is at least `target`, else from above. */
  #test(board, target, ply) {
    if (--this.#untilClock === 0) {
      this.#untilClock = CLOCK_EVERY;
      if (performance.now() > this.#deadline) throw OUT_OF_TIME;
    }
    const { pits } = this;
    const table = this.#table;
    const moves = this.#plies[ply] ?? this.#addPly();
    const own = rowKey(board, 0, pits);
    const other = rowKey(board, pits + 1, pits);
    const slot = slotOf(own, other);
    const hint = this.#holds(slot, own, other) ? this.#bestActions[slot >> 2] : -1;
    let best = -BEYOND;
    let bestAction = 0;

    // First whatever needs no search, since one such move may be enough.
    for (let action = pits - 1; action >= 0 && best < target; action--) {
      const move = moves[action];
      move.urgency = -1;
      if (board[action] === 0) continue;
      const bound = this.#prepare(move, board, action, target);
      if (move.urgency >= 0) {
        if (action === hint) move.urgency += 4000;
      } else if (bound > best) {
        best = bound;
        bestAction = action;
      }
    }
    while (best < target) {
      let action = 0;
      for (let pit = 1; pit < pits; pit++) {
        if (moves[pit].urgency > moves[action].urgency) action = pit;
      }
      const move = moves[action];
      if (move.urgency < 0) break;
      move.urgency = -1;
      const needed = target - move.gain;
      const rest = this.#test(move.after, move.sign > 0 ? needed : 1 - needed, ply + 1);
      const gain = move.gain + move.sign * rest;
      if (gain > best) {
        best = gain;
        bestAction = action;
      }
    }

    if (own !== 0 && other !== 0) {
      if (!this.#holds(slot, own, other)) {
        const stones = stonesInPlay(board);
        table[slot] = own;
        table[slot + 1] = other;
        table[slot + 2] = -stones;
        table[slot + 3] = stones;
        this.#bestActions[slot >> 2] = bestAction;
      }
      if (best >= target) this.#bestActions[slot >> 2] = bestAction;
      table[slot + (best >= target ? 2 : 3)] = best;
    }
    return best;
  }

  /** Fill in `move`. Either give it an urgency, or return a bound that makes a search needless. */
  #prepare(move, board, action, target) {
    const { pits } = this;
    const { after } = move;
    const table = this.#table;
    for (let pocket = 0; pocket < board.length; pocket++) after[pocket] = board[pocket];
    const follows = sow(after, action, this.variant);
    move.gain = marginOf(after) - marginOf(board);
    if (follows === OVER) return move.gain;
    move.sign = follows === PASSED ? -1 : 1;
    if (follows === PASSED) turnRound(after);

    const own = rowKey(after, 0, pits);
    const other = rowKey(after, pits + 1, pits);
    const slot = slotOf(own, other);
    const found = this.#holds(slot, own, other);
    const most = found ? table[slot + 3] : stonesInPlay(after);
    const least = found ? table[slot + 2] : -most;
    const low = move.gain + (move.sign > 0 ? least : -most);
    const high = move.gain + (move.sign > 0 ? most : -least);
    if (low >= target) return low;
    if (high < target) return high;
    // Keeping stones at home is worth something too, and a small pit gives away fewest.
    const spent = Math.max(action + board[action] - pits, 0);
    move.urgency = 2000 + 8 * move.gain - 4 * spent + action + (follows === AGAIN ? 200 : 0);
    return 0;
  }

  #holds(slot, own, other) {
    return own !== 0 && this.#table[slot] === own && this.#table[slot + 1] === other;
  }

  #addPly() {
    if (this.#plies.length === LONGEST_LINE) throw OUT_OF_TIME;
    const move = () => ({ after: new Uint8Array(2 * this.pits + 2), gain: 0, sign: 1, urgency: 0 });
    this.#plies.push(Array.from({ length: this.pits }, move));
    return this.#plies.at(-1);
  }
}
