// What the page says in every game.

export const number = (value) =>
  value.toLocaleString("en", { maximumFractionDigits: Math.abs(value) < 100 ? 2 : 0 });

/** How much of a file has arrived, in bytes. The `total` is 0 if it is not known. */
export function downloaded({ received, total }) {
  const megabytes = (bytes) => (bytes / 1e6).toFixed(1);
  return `${megabytes(received)}${total ? ` of ${megabytes(total)}` : ""} MB`;
}

/** The button that begins a game in that seat, or the same as a `clause`. */
export function seatName(player, seat, clause = false) {
  if (player.players === 1) return "New game";
  const first = player.mover(player.start());
  if (player.players > 2) return clause ? `you have seat ${seat + 1}` : `Seat ${seat + 1}`;
  if (seat === Math.max(first, 0)) return clause ? "you started" : "You start";
  return clause ? "the computer started" : "Computer starts";
}

/** A `value` and proven bounds on the final margin, all the person's, in words. */
export function outlook(player, value, low, high) {
  if (low === high && low === 0) return "A draw with best play";
  if (low === high) return `You ${low > 0 ? "win" : "lose"} by ${Math.abs(low)} with best play`;
  if (low > 0) return "You can force a win";
  if (high < 0) return "The computer can force a win";
  if (player.isCooperative || player.scoresEachSeat || player.stakes > 1) {
    return `You can expect to score ${number(value * player.stakes)}`;
  }
  if (Math.abs(value) < 0.15) return "About even";
  const who = value > 0 ? "you" : "the computer";
  return Math.abs(value) < 0.5 ? `Slightly favours ${who}` : `Favours ${who}`;
}
