// How hard the computer tries.

import { legalActions } from "./rules.js";

/**
 * A level with a `temperature` draws its move from a softmax of the moves' values, so it makes
 * small mistakes more often than large ones. `simulations` follow one look at each move.
 * Only Full has a time limit, so only its strength depends on the device and on earlier searches.
 */
export const LEVELS = {
  beginner: { simulations: 0, temperature: 0.7 },
  casual: { simulations: 0, temperature: 0.35 },
  club: { simulations: 8, temperature: 0.12 },
  expert: { simulations: 64 },
  full: { milliseconds: 600 },
};

/** The search's result for `board`, with the `action` that a level of LEVELS plays. */
export function choose(search, board, level) {
  // A forced move is searched only as far as the evaluation bar needs.
  const forced = legalActions(board).length === 1;
  const result = search.think(board, forced ? { ...level, simulations: 64 } : level);
  if (!level.temperature) return result;
  const weights = result.moves.map(({ value }) => Math.exp(value / level.temperature));
  let draw = Math.random() * weights.reduce((sum, weight) => sum + weight);
  const move = result.moves.find((_, index) => (draw -= weights[index]) < 0) ?? result;
  return { ...result, action: move.action };
}
