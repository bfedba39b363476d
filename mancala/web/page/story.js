// What happened in a move, read from the positions before and after it, for the stones to act out.
//
// A board is in one side's view: its pits, its store, the other's pits, and the other's store.

export const pitsOf = (board) => (board.length >> 1) - 1;
export const lastPocket = (board, action) => (action + board[action]) % (board.length - 1);

/** A position has side 0's pockets, then side 1's, and then the side to move. */
export function viewOf(position, side) {
  const [board, half] = [position.slice(0, -1), position.length >> 1];
  return side === 0 ? board : [...board.slice(half), ...board.slice(0, half)];
}

/**
 * In the mover's view: the pockets `sown` in order, the stones `captured`, whether the mover goes
 * `again`, whether the game is `over`, and if so the stones that each side then `banked`.
 */
export function storyOf({ seat, action, before, after }) {
  const [board, final] = [viewOf(before, seat), viewOf(after, seat)];
  const pits = pitsOf(board);
  const row = (of, first) => of.slice(first, first + pits).reduce((sum, stones) => sum + stones);
  const sown = Array.from(
    { length: board[action] },
    (_, stone) => (action + stone + 1) % (board.length - 1),
  );
  board[action] = 0;
  for (const pocket of sown) board[pocket]++;
  const [over, gained] = [row(final, 0) === 0, final[pits] - board[pits]];
  const other = final.at(-1) - board.at(-1);
  const taken = row(board, pits + 1) - row(final, pits + 1) - other;
  const captured = over ? taken && taken + 1 : gained;
  const again = !over && after.at(-1) === seat;
  return { action, sown, captured, again, over, banked: { own: gained - captured, other } };
}
