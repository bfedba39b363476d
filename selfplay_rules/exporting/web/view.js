// The board of a game given by its rules, with a tray below it for the dice and for named moves.

import { CHANCE } from "./game.js";
import { Grid } from "./grid.js";

const MOVE_MS = 240;
const PIPS = [[], [4], [0, 8], [0, 4, 8], [0, 2, 6, 8], [0, 2, 4, 6, 8], [0, 2, 3, 5, 6, 8]];
const LONGEST_FACE = 3;
const STEPS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

const reducedMotion = matchMedia("(prefers-reduced-motion: reduce)");

function append(parent, tag, className, properties = {}) {
  return parent.appendChild(
    Object.assign(document.createElement(tag), { className, ...properties }),
  );
}

export class View {
  #game = null;
  #shown = [];
  /** Each `action` that the person may play now, with its `cells`. */
  #offers = [];
  /** The cells clicked so far, of an action that needs more clicks or is one of several. */
  #path = [];

  /** `onPick(action)` is called when the person chooses an action that may be played. */
  constructor(element, player, onPick) {
    Object.assign(this, { player, onPick, grid: new Grid(player), page: player.page });
    const { rows, columns, size, isDrawn } = this.grid;
    element.classList.add(this.page.style, isDrawn ? "drawn" : "numbers");
    element.style.setProperty("--rows", rows);
    element.style.setProperty("--columns", columns);
    if (this.page.colour) element.style.setProperty("--felt", this.page.colour);
    const board = append(append(element, "div", "frame"), "div", "cells");
    this.cells = Array.from({ length: size }, (_, at) => this.#newCell(board, at));
    this.#rove(this.cells.findIndex((cell) => !cell.disabled));
    const tray = append(element, "div", "tray");
    [this.own, this.die, this.buttons] = ["own", "die", "named"].map((name) =>
      append(tray, "div", name),
    );
    this.die.setAttribute("role", "img");
  }

  #newCell(board, at) {
    const [row, column] = this.#placeOf(at);
    const mark = [...(this.page.squares[row] ?? "")][column] ?? ".";
    const cell = append(board, "button", "cell", { tabIndex: -1, disabled: mark === " " });
    cell.style.setProperty("--row", row);
    cell.classList.toggle("bare", mark === "_");
    append(cell, "span", "mark", { textContent: " ._".includes(mark) ? "" : mark });
    append(cell, "span", "piece");
    append(cell, "span", "count");
    cell.onclick = () => this.#click(this.#meant(at));
    cell.onfocus = () => (this.#rove(at), this.#aim(at));
    cell.onpointerenter = (event) => event.pointerType !== "touch" && this.#aim(at);
    cell.onpointerleave = cell.onblur = () => this.#aim(null);
    return cell;
  }

  #placeOf(cell) {
    return [Math.floor(cell / this.grid.columns), cell % this.grid.columns];
  }

  /** Show the game's position at once. */
  show(game) {
    const last = game.moves.findLast(({ seat }) => seat !== CHANCE);
    const before = last && this.grid.contents(last.before);
    const clicked = last ? this.grid.cellsOf(last.before, last.action) : [];
    [this.#game, this.#shown] = [game, this.grid.contents(game.position)];
    this.#shown.forEach(({ piece, count }, at) => {
      const [, token, badge] = this.cells[at].children;
      this.#dress(token, piece);
      badge.textContent = count > 1 ? count : "";
      const isNew = this.page.hasCells && last && piece && piece !== before[at].piece;
      this.cells[at].classList.toggle("played", clicked.includes(at) || Boolean(isNew));
    });
    this.#showTray(game);
    this.hint(null);
  }

  /** Act out the game's last move, on the board that is shown. */
  async animate(game) {
    const before = this.#shown;
    this.show(game);
    if (reducedMotion.matches) return;
    const duration = this.player.players > 1 ? MOVE_MS : MOVE_MS / 4;
    const act = (element, from) =>
      element.animate([from, {}], { duration, easing: "ease-in" }).finished;
    const acts = this.#shown.map(({ piece }, at) => {
      if (!piece || piece === before[at].piece) return null;
      const falls = this.page.style === "columns" && !before[at].piece;
      const start = falls
        ? { translate: `0 ${-125 * (this.#placeOf(at)[0] + 1)}%` }
        : { scale: before[at].piece ? "0 1" : "0" };
      return act(this.cells[at].children[1], start);
    });
    await Promise.all([
      ...acts,
      game.moves.at(-1).seat === CHANCE && act(this.die, { rotate: "-180deg", scale: "0.4" }),
    ]);
  }

  /** Let the person choose among these actions. */
  enable(actions) {
    this.#offers = actions.map((action) => ({
      action,
      cells: this.grid.cellsOf(this.#game.position, action),
    }));
    this.#follow([]);
  }

  hint(action) {
    const cells = action === null ? [] : this.grid.cellsOf(this.#game.position, action);
    this.cells.forEach((cell, at) => cell.classList.toggle("hinted", cells.includes(at)));
    for (const button of this.buttons.children)
      button.classList.toggle("hinted", button.action === action);
  }

  focus() {
    const target = this.cells.find((cell) => cell.matches(".legal")) ?? this.buttons.firstChild;
    (target ?? this.cells.find((cell) => cell.tabIndex === 0)).focus({ preventScroll: true });
  }

  /** Says whether the key was for the board. */
  onKey({ key, target, repeat }) {
    const name = (key.length === 1 || key in STEPS) && key.replace("Arrow", "").toLowerCase();
    const action = this.player.actionNames.findIndex((one) => one.toLowerCase() === name);
    if (action >= 0) {
      if (!repeat && this.#offers.some((offer) => offer.action === action)) this.onPick(action);
    } else if (key === "Escape") {
      this.#follow([]);
    } else if (key in STEPS) {
      this.#step(target, STEPS[key]);
    }
    return action >= 0 || key in STEPS;
  }

  #step(from, [down, across]) {
    const { rows, columns } = this.grid;
    if (from.parentElement === this.buttons) {
      const next = down + across > 0 ? from.nextSibling : from.previousSibling;
      return (next ?? this.cells.find((cell) => cell.tabIndex === 0)).focus();
    }
    if (!this.cells.includes(from)) return this.focus();
    let [row, column] = this.#placeOf(this.cells.indexOf(from));
    do [row, column] = [row + down, (column + across + columns) % columns];
    while (this.cells[row * columns + column]?.disabled);
    (row < rows ? this.cells[row * columns + column] : this.buttons.firstChild)?.focus();
  }

  /** One cell of the board is a stop for Tab. */
  #rove(to) {
    this.cells.forEach((cell, at) => (cell.tabIndex = at === to ? 0 : -1));
  }

  /** Where pieces fall, any cell of a column stands for the one that can be played. */
  #meant(at) {
    const inColumn = ({ cells }) =>
      cells.length && this.#placeOf(cells[0])[1] === this.#placeOf(at)[1];
    return this.page.style === "columns" ? (this.#offers.find(inColumn)?.cells[0] ?? at) : at;
  }

  #aim(at) {
    const meant = at === null ? null : this.#meant(at);
    this.cells.forEach((cell, index) => cell.classList.toggle("aimed", index === meant));
  }

  #along(path) {
    return this.#offers.filter(({ cells }) => path.every((cell, place) => cells[place] === cell));
  }

  #click(at) {
    const isChosen = this.#path.at(-1) === at;
    const path =
      [[...this.#path, at], [at]].find(
        (one) => this.#along(one).length && !(isChosen && one.length === 1),
      ) ?? [];
    const [first, ...others] = this.#along(path);
    if (path.length && !others.length && first.cells.length === path.length)
      this.onPick(first.action);
    else this.#follow(path);
  }

  /** Mark the cells that may come next, and offer by name the actions that no cell tells apart. */
  #follow(path) {
    const [offers, hadFocus] = [
      this.#along((this.#path = path)),
      this.buttons.contains(document.activeElement),
    ];
    const names = this.player.actionNames;
    this.cells.forEach((cell, at) => {
      const next = offers.filter(({ cells }) => cells[path.length] === at);
      const [[row, column], { piece, count } = {}] = [this.#placeOf(at), this.#shown[at]];
      const holds = piece ? `${count > 1 ? `${count} of ` : ""}${this.#lookOf(piece)}` : "empty";
      const plays = next.length
        ? `, plays ${next
            .map(({ action }) => names[action])
            .slice(0, 4)
            .join(" or ")}`
        : "";
      cell.classList.toggle("legal", next.length > 0);
      cell.classList.toggle("chosen", path.includes(at));
      cell.setAttribute(
        "aria-disabled",
        !next.length && !this.#offers.some(({ cells }) => cells[0] === this.#meant(at)),
      );
      cell.setAttribute("aria-label", `Row ${row + 1}, column ${column + 1}: ${holds}${plays}`);
    });
    this.buttons.replaceChildren();
    // Where cells are guessed, and more than a pass has none, the guesses are not to be relied on.
    const cellsDo = this.page.hasCells || offers.filter(({ cells }) => !cells.length).length <= 1;
    for (const { action, cells } of offers) {
      if (this.grid.isDrawn && cellsDo && cells.length > path.length) continue;
      append(this.buttons, "button", "", {
        action,
        textContent: names[action],
        onclick: () => this.onPick(action),
      });
    }
    // The tray holds the keyboard's place while it has no button.
    this.buttons.tabIndex = -1;
    if (hadFocus) (this.buttons.firstChild ?? this.buttons).focus({ preventScroll: true });
  }

  #lookOf(piece) {
    return String((this.grid.isDrawn && this.page.pieces[piece - 1]) || piece);
  }

  /** A piece whose look is a colour is a disc. Any other is its text. */
  #dress(token, piece) {
    const look = piece ? this.#lookOf(piece) : "";
    const isDisc = CSS.supports("color", look);
    token.className = `piece ${isDisc ? "disc" : look ? "text" : ""}`;
    token.textContent = isDisc ? "" : look;
    token.style.setProperty(
      "--look",
      isDisc ? look : `hsl(${(Number(piece) * 137.5) % 360} 60% 82%)`,
    );
    token.style.setProperty("--letters", Math.max([...look].length, 2));
  }

  #showTray(game) {
    this.own.replaceChildren();
    if (
      this.player.players > 1 &&
      this.grid.isDrawn &&
      this.page.pieces.length >= this.player.players
    ) {
      this.own.append("You");
      this.#dress(append(this.own, "span", ""), game.human + 1);
      this.own.lastChild.setAttribute("aria-label", this.#lookOf(game.human + 1));
    }
    const roll = game.moves.findLast(({ seat }) => seat === CHANCE);
    const face = roll ? game.nameOf(roll) : "";
    const pips = /^[0-6]$/.test(face) ? PIPS[face] : null;
    this.die.hidden = !face || face.length > LONGEST_FACE;
    this.die.setAttribute("aria-label", `The dice gave ${face}`);
    this.die.replaceChildren(pips?.length ? "" : face);
    for (const place of pips ?? []) {
      append(this.die, "span", "pip").style.gridArea =
        `${Math.floor(place / 3) + 1} / ${(place % 3) + 1}`;
    }
  }
}
