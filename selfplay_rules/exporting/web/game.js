// One game between a person and the computer. It never changes: a move gives a new one.

export const CHANCE = -1;

const newId = () => `${new Date().toISOString()}-${Math.floor(Math.random() * 1e6)}`;

export class Game {
  /** `human` is the person's seat. A move has its `seat`, `action`, and positions `before` and `after`. */
  constructor(player, human, { id = newId(), moves = [], ended = null } = {}) {
    Object.assign(this, { player, human, id, moves });
    this.position = moves.at(-1)?.after ?? player.start();
    this.mover = player.mover(this.position);
    this.finished = this.mover === null;
    this.humanToMove = this.mover === human;
    this.ended = this.finished ? (ended ?? new Date().toISOString()) : null;
  }

  /** Whether the person has made a move. */
  get isTouched() {
    return this.moves.some(({ seat }) => seat === this.human);
  }

  /** Each seat's score, once the game is over. */
  get scores() {
    const result = this.player.result(this.position);
    return Array.isArray(result) ? result : [result, -result].slice(0, this.player.players);
  }

  nameOf({ seat, action }) {
    return this.player[seat === CHANCE ? "outcomeNames" : "actionNames"][action];
  }

  played(action) {
    return this.#with([...this.moves, moveOf(this.player, this.position, action)]);
  }

  /** Without the person's last move, and all that followed it. */
  undone() {
    return this.#with(
      this.moves.slice(
        0,
        this.moves.findLastIndex(({ seat }) => seat === this.human),
      ),
    );
  }

  #with(moves) {
    return new Game(this.player, this.human, { id: this.id, moves });
  }

  toJSON() {
    const { human, id, ended } = this;
    return { human, id, ended, actions: this.moves.map(({ action }) => action) };
  }

  /** The game that `toJSON` described, or null if `saved` is no legal game. */
  static restore(player, saved) {
    if (!Number.isInteger(saved?.human) || saved.human < 0 || saved.human >= player.players)
      return null;
    try {
      const moves = [];
      for (const action of saved.actions) {
        moves.push(moveOf(player, moves.at(-1)?.after ?? player.start(), action));
      }
      return new Game(player, saved.human, { id: saved.id, ended: saved.ended, moves });
    } catch {
      return null;
    }
  }
}

function moveOf(player, before, action) {
  return { seat: player.mover(before), action, before, after: player.move(before, action) };
}
