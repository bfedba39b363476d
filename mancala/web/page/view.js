// Kalah's board, as the shared controls use it.

import { BoardView } from "./board.js";
import { storyOf, viewOf } from "./story.js";

export class View {
  constructor(element, player, onPick) {
    const start = player.start();
    this.board = new BoardView(
      element,
      { pits: player.actionNames.length, stones: start[0] },
      onPick,
    );
  }

  show(game) {
    this.#markLastMove(game);
    this.board.show(viewOf(game.position, game.human));
  }

  animate(game) {
    const last = game.moves.at(-1);
    this.#markLastMove(game);
    return this.board.animate(storyOf(last), last.seat === game.human);
  }

  enable(actions) {
    this.board.enable(actions);
  }

  hint(action) {
    this.board.mark("hinted", action);
  }

  focus() {
    this.board.focus();
  }

  onKey({ key, repeat }) {
    if (key.startsWith("Arrow")) this.focus();
    else if (/^[1-9]$/.test(key) && !repeat) this.board.buttons[key - 1]?.click();
    return key.startsWith("Arrow");
  }

  #markLastMove({ moves, human }) {
    const last = moves.at(-1);
    this.hint(null);
    this.board.mark("played", last ? this.board.pocketOf(last.action, last.seat === human) : null);
  }
}
