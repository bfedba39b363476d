// The game in play, the games that it replaced, and what Undo has taken back.

import { Game } from "./game.js";

const MOST_REPLACED = 20;

export class History {
  /** Oldest first. A game in which the person never moved is not kept. */
  #replaced;
  /** The `game` and the `replaced` ones before each Undo, the latest last. */
  #undone = [];

  /** `saved` is what `toJSON` gave. Whatever in it is no legal game is left out. */
  constructor(player, { game, replaced }) {
    const restore = (saved) => Game.restore(player, saved);
    this.game = restore(game) ?? new Game(player, 0);
    this.#replaced = Array.isArray(replaced) ? replaced.map(restore).filter(Boolean) : [];
  }

  get canUndo() {
    return this.game.isTouched || this.#replaced.length > 0;
  }

  get canRedo() {
    return this.#undone.length > 0;
  }

  play(action) {
    if (this.game.humanToMove) this.#undone = [];
    this.game = this.game.played(action);
  }

  /** Begin a game in which the person has seat `human`. */
  begin(human) {
    if (this.game.isTouched) this.#replaced = [...this.#replaced, this.game].slice(-MOST_REPLACED);
    this.game = new Game(this.game.player, human);
    this.#undone = [];
  }

  /** Take back the person's last move or, if there is none, the start of the game. */
  undo() {
    const [game, replaced] = [this.game, this.#replaced];
    this.#undone.push([game, replaced]);
    if (game.isTouched) this.game = game.undone();
    else [this.game, this.#replaced] = [replaced.at(-1), replaced.slice(0, -1)];
  }

  redo() {
    [this.game, this.#replaced] = this.#undone.pop();
  }

  toJSON() {
    return { game: this.game, replaced: this.#replaced };
  }
}
