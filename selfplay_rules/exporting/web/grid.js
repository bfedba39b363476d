// A position as a grid of cells, and the cells that stand for each action.

/** A position that is one long row is broken into rows of at most so many numbers. */
const WIDEST = 10;
/** So few actions are directions or choices, and a cell that one of them fills is an accident. */
const FEW_ACTIONS = 6;

export class Grid {
  constructor(player) {
    this.player = player;
    /** Whether the rules draw a board. If not, the cells are the position's own numbers. */
    this.isDrawn = Boolean(player.page.shape);
    const shape = player.page.shape ?? player.shape;
    const size = shape.reduce((product, side) => product * side);
    const side = Math.sqrt(size);
    const ofOneRow =
      Number.isInteger(side) && side > 2 ? side : Math.ceil(size / Math.ceil(size / WIDEST));
    this.columns = shape.length > 1 ? shape.at(-1) : ofOneRow;
    this.size = this.isDrawn ? shape.at(-2) * this.columns : size;
    this.rows = Math.ceil(this.size / this.columns);
  }

  /** Each cell's `piece`, which is 0 if it is empty, and how many there are of it. */
  contents(position) {
    const numbers = this.player.board(position) ?? position;
    return numbers.slice(0, this.size).map((piece, cell) => {
      const count = numbers[this.size + cell] ?? 1;
      return { piece: count ? piece : 0, count };
    });
  }

  /** The cells to click for an action: the rules', or else the one that it fills and any it leaves. */
  cellsOf(position, action) {
    const told = this.player.cells(position, action);
    if (told) return told;
    const { actionNames, page } = this.player;
    if (actionNames.length <= FEW_ACTIONS && page.style !== "columns") return [];
    const [before, after] = [position, this.player.move(position, action)].map((one) =>
      this.contents(one),
    );
    const changed = (from, to) =>
      [...before.keys()].filter((cell) => !from[cell].piece && to[cell].piece);
    const [filled, left] = [changed(before, after), changed(after, before)];
    if (filled.length !== 1) return [];
    return left.length === 1 && before[left[0]].piece === after[filled[0]].piece
      ? [...left, ...filled]
      : filled;
  }
}
