// The game in play and the games that it replaced, so that a new game can be undone like a move.

import { Game } from "./game.js";

export class History {
  /** Oldest first. */
  #replaced;

  /** `saved` is what `toJSON` gave. Whatever in it is no legal game of `variant` is left out. */
  constructor(variant, { game, replaced }) {
    const restore = (saved) => Game.restore(variant, saved);
    this.game = restore(game) ?? new Game(variant, 0);
    this.#replaced = Array.isArray(replaced) ? replaced.map(restore).filter(Boolean) : [];
  }

  get canUndo() {
    return this.game.canUndo || this.#replaced.length > 0;
  }

  /** Begin a game in which the person is side `human`. */
  begin(human) {
    this.#replaced.push(this.game);
    this.game = new Game(this.game.variant, human);
  }

  /** Take back the person's last move or, if there is none, the start of the game. */
  undo() {
    if (this.game.canUndo) this.game.undo();
    else this.game = this.#replaced.pop() ?? this.game;
  }

  toJSON() {
    return { game: this.game, replaced: this.#replaced };
  }
}
