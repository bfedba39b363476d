// The board on the screen. Pockets are numbered in the person's view, whichever side that is.

import { lastPocket } from "./story.js";
import { stones as stonesInWords } from "./words.js";

const COLOURS = 5;
const GOLDEN_ANGLE = Math.PI * (3 - Math.sqrt(5));
/** Stones that cover the floor of a pocket. Any more lie on top. */
const PIT_FLOOR = 7;
const STORE_FLOOR = 22;

const HOP_MS = 190;
const LONGEST_SOWING_MS = 2000;
const GATHER_MS = 520;
const PAUSE_MS = 220;

const reducedMotion = matchMedia("(prefers-reduced-motion: reduce)");

const create = (tag, className) => Object.assign(document.createElement(tag), { className });
const append = (parent, tag, className) => parent.appendChild(create(tag, className));

function centreOf(element) {
  const { left, top, width, height } = element.getBoundingClientRect();
  return { x: left + width / 2, y: top + height / 2, width };
}

/** A pit or a store, and the stones in it. */
class Pocket {
  constructor(parent, index, pits) {
    const own = index <= pits;
    const place = own ? index : index - pits - 1;
    const isStore = place === pits;
    const playable = own && !isStore;
    const classes = `pocket ${own ? "own" : "other"} ${isStore ? "store" : "pit"}`;
    this.element = append(parent, playable ? "button" : "div", classes);
    if (!playable) this.element.setAttribute("role", "img");
    this.element.style.setProperty("--track", own ? place + 2 : pits + 1 - place);
    this.name = `${own ? "Your" : "Computer's"} ${isStore ? "store" : `pit ${place + 1}`}`;
    this.floor = isStore ? STORE_FLOOR : PIT_FLOOR;
    this.twist = index * 1.7;
    this.bowl = append(this.element, "span", "bowl");
    this.count = append(this.element, "span", "count");
    const caption = isStore ? (own ? "You" : "Computer") : place + 1;
    append(this.element, "span", "caption").textContent = caption;
  }

  get stones() {
    return [...this.bowl.children];
  }

  /** Stones lie on a sunflower spiral, so a new one disturbs none of the others. */
  add(stone) {
    const order = this.bowl.childElementCount;
    const radius = 34 * Math.sqrt(((order % this.floor) + 0.45) / this.floor);
    const angle = order * GOLDEN_ANGLE + this.twist;
    stone.style.left = `${50 + radius * Math.cos(angle)}%`;
    stone.style.top = `${50 + radius * Math.sin(angle)}%`;
    this.bowl.append(stone);
  }

  label(count) {
    this.count.textContent = count;
    this.element.classList.toggle("empty", count === 0);
    this.element.setAttribute("aria-label", `${this.name}, ${stonesInWords(count)}`);
  }
}

export class BoardView {
  #board = null;
  #flights = new Set();
  /** The action under the pointer, unless the keyboard has been used since it came there. */
  #hovered = null;

  /** `onPick(action)` is called when the person chooses a pit that may be played. */
  constructor(element, { pits, stones }, onPick) {
    this.element = element;
    this.pits = pits;
    element.style.setProperty("--pits", pits);
    this.pockets = Array.from({ length: 2 * pits + 2 }, (_, at) => new Pocket(element, at, pits));
    this.buttons = this.pockets.slice(0, pits).map((pocket) => pocket.element);
    for (let stone = 0; stone < 2 * pits * stones; stone++) {
      this.pockets[pits].add(create("span", `stone colour-${stone % COLOURS}`));
    }
    this.buttons.forEach((button, action) => {
      button.onclick = () => this.#playable(action) && onPick(action);
      button.onpointerenter = (event) => event.pointerType !== "touch" && this.#hover(action);
      button.onpointerleave = () => this.#hover(null);
      button.onfocus = () => button.matches(":focus-visible") && this.#hover(null);
      button.onblur = () => this.#markLanding();
      button.onkeydown = (event) => this.#onKey(event, action);
    });
  }

  /** Show `board` at once, ending any animation. */
  show(board) {
    for (const flight of this.#flights) flight.cancel();
    this.#board = board;
    const spare = this.pockets.flatMap((pocket, index) => pocket.stones.slice(board[index]));
    for (const stone of spare) stone.remove();
    this.pockets.forEach((pocket, index) => {
      while (pocket.bowl.childElementCount < board[index]) pocket.add(spare.pop());
      pocket.label(board[index]);
    });
  }

  /** Let the person choose among these pits. The others can still have the keyboard's focus. */
  enable(actions) {
    this.buttons.forEach((button, action) => {
      button.setAttribute("aria-disabled", !actions.includes(action));
    });
    this.#markLanding();
  }

  focus() {
    this.buttons[0].focus({ preventScroll: true });
  }

  /** Give one pocket the class `name`, or none if `index` is null. */
  mark(name, index) {
    this.pockets.forEach(({ element }, at) => element.classList.toggle(name, at === index));
  }

  /** The pocket of the person's view that is `pocket` in the mover's. */
  pocketOf(pocket, byHuman) {
    return byHuman ? pocket : (pocket + this.pits + 1) % this.pockets.length;
  }

  /** Act out a move from story.js on the board that is shown. A call of `show` ends it early. */
  async animate({ action, sown, captured, over }, byHuman) {
    if (reducedMotion.matches) return;
    const { pits } = this;
    const at = (pocket) => this.pockets[this.pocketOf(pocket, byHuman)];
    const emptying = (pockets, store) =>
      pockets.flatMap((pocket) => at(pocket).stones.map((stone) => [stone, at(store)]));
    const row = (first) => Array.from({ length: pits }, (_, pit) => first + pit);
    try {
      await this.#sow(at(action), sown.map(at));
      if (captured) await this.#gather(emptying([sown.at(-1), 2 * pits - sown.at(-1)], pits));
      if (over) {
        await this.#gather([...emptying(row(0), pits), ...emptying(row(pits + 1), 2 * pits + 1)]);
      }
    } catch (error) {
      if (error.name !== "AbortError") throw error;
    }
  }

  /** The handful hops from pocket to pocket, and leaves one stone in each. */
  #sow(source, targets) {
    const hop = Math.min(HOP_MS, LONGEST_SOWING_MS / targets.length);
    const stops = targets.map(({ bowl }) => centreOf(bowl));
    const origin = centreOf(source.bowl);
    const journeys = source.stones.reverse().map((stone, order) => {
      const start = centreOf(stone);
      const inHand = ({ x, y }) => ({
        x: x + 0.6 * (start.x - origin.x),
        y: y + 0.6 * (start.y - origin.y) - 0.5 * start.width,
      });
      const via = [origin, ...stops.slice(0, order)].map(inHand);
      return { stone, target: targets[order], start, via, duration: hop * (order + 2), delay: 0 };
    });
    return this.#fly(journeys);
  }

  /** Send each of the pairs' stones straight to its pocket. */
  #gather(pairs) {
    const journeys = pairs.map(([stone, target], order) => {
      const [start, end] = [centreOf(stone), centreOf(target.bowl)];
      const via = [{ x: (start.x + end.x) / 2, y: (start.y + end.y) / 2 - start.width }];
      const delay = PAUSE_MS * (1 + order / pairs.length);
      return { stone, target, start, via, duration: GATHER_MS, delay, easing: "ease-in-out" };
    });
    return this.#fly(journeys);
  }

  /** Put the stones in their targets, then animate them there from where they were. */
  #fly(journeys) {
    for (const { stone } of journeys) stone.remove();
    const landed = new Map(this.pockets.map((pocket) => [pocket, pocket.bowl.childElementCount]));
    for (const [pocket, count] of landed) pocket.label(count);
    for (const { stone, target } of journeys) target.add(stone);
    const ends = journeys.map(({ stone }) => centreOf(stone));

    const flights = journeys.map(async ({ stone, target, start, via, easing, ...timing }, i) => {
      const end = ends[i];
      const frames = [start, ...via, end].map((point) => {
        const scale = via.includes(point) ? 1.25 : 1;
        const transform = `translate(${point.x - end.x}px, ${point.y - end.y}px) scale(${scale})`;
        return { transform, easing: easing ? "linear" : "ease-in-out" };
      });
      const flight = stone.animate(frames, { ...timing, easing, fill: "backwards" });
      this.#flights.add(flight);
      stone.classList.add("flying");
      try {
        await flight.finished;
      } finally {
        this.#flights.delete(flight);
        stone.classList.remove("flying");
      }
      landed.set(target, landed.get(target) + 1);
      target.label(landed.get(target));
    });
    return Promise.all(flights);
  }

  #playable(action) {
    return this.buttons[action]?.getAttribute("aria-disabled") === "false";
  }

  #hover(action) {
    this.#hovered = action;
    this.#markLanding();
  }

  #markLanding() {
    const action = this.#hovered ?? this.buttons.findIndex((pit) => pit.matches(":focus-visible"));
    this.mark("landing", this.#playable(action) ? lastPocket(this.#board, action) : null);
  }

  #onKey(event, action) {
    const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.buttons[(action + step + this.pits) % this.pits].focus();
  }
}
