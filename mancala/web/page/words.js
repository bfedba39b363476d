// What the page says. Pits are numbered from 1, in each side's sowing order.

import { pitsOf, storyOf, viewOf } from "./story.js";

export const stones = (count) => `${count} ${count === 1 ? "stone" : "stones"}`;

const player = (isHuman) => (isHuman ? "You" : "The computer");

/** What has just happened in the game, or what to do if nothing has. */
export function detail(game) {
  if (game.moves.length === 0) return game.humanToMove ? "Choose a pit to sow." : "";
  return [lastTurn(game), lastStones(game)].filter(Boolean).join(" ");
}

function lastTurn({ moves, human }) {
  const last = moves.at(-1);
  const turn = moves.slice(moves.findLastIndex(({ seat }) => seat !== last.seat) + 1);
  const [who, { captured, again }] = [player(last.seat === human), storyOf(last)];
  const pits = turn.map(({ action }) => action + 1).join(", then ");
  if (captured) return `${who} sowed pit ${pits}, and captured ${stones(captured)}.`;
  return `${who} sowed pit ${pits}${again ? ", ending in the store" : ""}.`;
}

/** A game ends when a row is empty, so at most one side has stones left to bank. */
function lastStones({ moves, human }) {
  const [{ seat }, { banked }] = [moves.at(-1), storyOf(moves.at(-1))];
  const count = banked.own + banked.other;
  if (count === 0) return "";
  const banker = banked.own > 0 ? seat : 1 - seat;
  return `${player(banker === human)} banked the last ${count === 1 ? "stone" : stones(count)}.`;
}

export function headline(game) {
  if (game.humanToMove) return game.moves.at(-1)?.seat === game.human ? "Go again" : "Your turn";
  if (!game.finished) return "Thinking";
  const board = viewOf(game.position, game.human);
  const [own, other] = [board[pitsOf(board)], board.at(-1)];
  if (own === other) return `A draw, ${own}–${other}`;
  return own > other ? `You win, ${own}–${other}` : `The computer wins, ${other}–${own}`;
}

export const hint = (game, action) => `Hint: sow pit ${action + 1}.`;

export const help = ({ page }) => [
  `Choose one of your pits. Its stones are sown one by one, anticlockwise, into the following pits
  and your store, but not the computer's store.`,
  "If the last stone falls in your store, go again.",
  `If it falls in an empty pit of yours and the facing pit holds stones, you capture them and that
  stone too. ${page.emptyCapture ? "If the facing pit is empty, you still bank it." : ""}`,
  "When either row is empty, each side banks what is left in its own row. The larger store wins.",
];

export const keys = ({ actionNames }) => `The keys 1 to ${actionNames.length} sow a pit.`;

/** A finished game, as a line of the Kotlin client's log. */
export function log(game) {
  if (!game.finished) return null;
  const entry = {
    moves: game.moves.map(({ action }) => action),
    human_player: game.human,
    winner: game.scores.indexOf(1),
    ai_model: "mancala_weights.bin",
    timestamp: game.ended,
    game_id: game.id,
    variant: game.player.game,
  };
  return { name: "mancala_games.jsonl", text: `${JSON.stringify(entry)}\n` };
}
