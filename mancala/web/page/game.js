// One game between a person and the computer: its moves, taking them back, and its log.

import { isFinished, legalActions, play, startPosition, winnerOf } from "./rules.js";
import { variantName } from "./variant.js";

/** In the form that the browser client gives it. */
const newId = () => `${new Date().toISOString()}-${Math.floor(Math.random() * 1e6)}`;

export class Game {
  /** What `play` in rules.js gave for each move. */
  moves = [];
  #ended = null;

  /** `human` is the person's side. */
  constructor(variant, human, id = newId()) {
    this.variant = variant;
    this.human = human;
    this.id = id;
  }

  get position() {
    return this.moves.at(-1)?.after ?? startPosition(this.variant);
  }

  get finished() {
    return isFinished(this.position.board);
  }

  get humanToMove() {
    return !this.finished && this.position.side === this.human;
  }

  get canUndo() {
    return this.moves.some((move) => move.side === this.human);
  }

  allows(action) {
    return legalActions(this.position.board).includes(action);
  }

  play(action) {
    this.moves.push(play(this.position, action, this.variant));
    if (this.finished) this.#ended = new Date().toISOString();
    return this.moves.at(-1);
  }

  /** Take back the person's last move, and the computer's since. */
  undo() {
    const last = this.moves.findLastIndex((move) => move.side === this.human);
    if (last >= 0) this.moves.length = last;
  }

  /** A finished game as a line of the client's log. */
  logLine() {
    const entry = {
      moves: this.moves.map((move) => move.action),
      human_player: this.human,
      winner: winnerOf(this.position),
      ai_model: "mancala_weights.bin",
      timestamp: this.#ended,
      game_id: this.id,
      variant: variantName(this.variant),
    };
    return `${JSON.stringify(entry)}\n`;
  }

  toJSON() {
    const { variant, human, id } = this;
    const actions = this.moves.map((move) => move.action);
    return { variant, human, id, actions, ended: this.#ended };
  }

  /** The game that `toJSON` described, or null if `saved` is no legal game of `variant`. */
  static restore(variant, saved) {
    if (JSON.stringify(saved?.variant) !== JSON.stringify(variant)) return null;
    if (![0, 1].includes(saved.human) || !Array.isArray(saved.actions)) return null;
    const game = new Game(variant, saved.human, saved.id);
    for (const action of saved.actions) {
      if (!game.allows(action)) return null;
      game.play(action);
    }
    game.#ended = saved.ended ?? game.#ended;
    return game;
  }
}
