// PUCT over a graph of boards, with the solver for what is small enough to prove.
//
// A board has one node however it is reached, so the graph is also the cache of network results.
// Kalah has no cycles. Each node holds proven bounds on its final margin, which climb the graph
// and rule moves out (Cazenave and Saffidine, "Score Bounded Monte-Carlo Tree Search", 2010).
// Every value and bound of a node is its own mover's.

import { legalActions, marginOf, PASSED, sow, stonesInPlay, turnRound } from "./rules.js";
import { Solver } from "./solver.js";

const EXPLORATION = 1.0;
/** The share of the prior that is spread evenly, so that no move is overlooked for long. */
const EVEN_PRIOR = 0.1;
/** An untried move is taken to be this much worse than its position. */
const UNTRIED_PENALTY = 0.1;
/** With at most this many stones in play, a leaf is solved in place of a network pass. */
const LEAF_STONES = 10;
/** With at most this many, the solver may spend up to a third of the time on the root's moves. */
const ROOT_STONES = 34;
/** Simulations that put those moves in order for it. */
const FIRST_LOOK = 200;
const MOST_NODES = 150_000;

/** What a final margin is worth, on the scale of a value head that was trained with `weight`. */
const utilityFor = (weight) => (margin) =>
  (1 - weight) * Math.sign(margin) + weight * Math.tanh(margin / 10);

class Node {
  /** Null until the network has seen the board, which a solved leaf never needs. */
  edges = null;
  networkValue = 0;

  constructor(board, utility) {
    this.board = board;
    this.utility = utility;
    this.stones = stonesInPlay(board);
    this.low = marginOf(board) - this.stones;
    this.high = marginOf(board) + this.stones;
    this.value = utility(marginOf(board));
  }

  get solved() {
    return this.low === this.high;
  }

  /** Recompute the bounds and the value from the children's. */
  update() {
    let [sum, visits] = [this.networkValue, 1];
    if (this.edges) {
      let high = -Infinity;
      for (const edge of this.edges) {
        this.low = Math.max(this.low, edge.low);
        high = Math.max(high, edge.high);
        sum += edge.visits * edge.value;
        visits += edge.visits;
      }
      this.high = Math.min(this.high, high);
    }
    const [least, most] = [this.utility(this.low), this.utility(this.high)];
    this.value = Math.min(Math.max(sum / visits, least), most);
  }

  select() {
    let visits = 1;
    for (const edge of this.edges) visits += edge.visits;
    const reach = EXPLORATION * Math.sqrt(visits);
    let [best, bestScore] = [null, -Infinity];
    for (const edge of this.edges) {
      if (edge.high < this.low) continue;
      const tried = edge.child.edges || edge.child.solved;
      const value = tried ? edge.value : this.value - UNTRIED_PENALTY;
      const score = value + (reach * edge.prior) / (1 + edge.visits);
      if (score > bestScore) [best, bestScore] = [edge, score];
    }
    return best;
  }
}

/** A move. Its value and bounds are those of the side that makes it. */
class Edge {
  visits = 0;

  constructor(action, prior, child, passes) {
    this.action = action;
    this.prior = prior;
    this.child = child;
    this.passes = passes;
  }

  get value() {
    return this.passes ? -this.child.value : this.child.value;
  }

  get low() {
    return this.passes ? 0 - this.child.high : this.child.low;
  }

  get high() {
    return this.passes ? 0 - this.child.low : this.child.high;
  }
}

/** The most visited move, leaving out those that proofs show to be no better than another. */
export function bestEdge({ edges, low, high, utility }) {
  const surest = edges.reduce((best, edge) => (edge.low > best.low ? edge : best));
  const worthy = (edge) => {
    if (surest.low > 0 && edge.low <= 0) return false;
    // A board solved as a leaf can be known to have a better win than any that is proven yet.
    if (edge === surest && edge.low > 0) return true;
    if (edge.high < low || (edge.high < 0 && high >= 0)) return false;
    return edge === surest || Math.min(edge.high, high) > surest.low;
  };
  const rivals = edges.filter(worthy);
  const favourite = rivals.reduce((best, edge) => (edge.visits > best.visits ? edge : best));
  // A proof can come too late for the visits to follow it.
  return rivals.includes(surest) && utility(surest.low) > favourite.value ? surest : favourite;
}

export class Search {
  /** The graph that searches against the clock hand on to each other. */
  #keptNodes = new Map();
  #nodes = null;
  #deadline = 0;

  constructor(network, variant) {
    this.network = network;
    this.variant = variant;
    this.utility = utilityFor(network.marginWeight);
    this.solver = new Solver(variant);
  }

  /**
   * Search an unfinished board, until either limit or until it is solved. The result has the best
   * `action`, the number of `simulations`, the mover's `value` from -1 to 1, proven bounds `low`
   * and `high` on its final margin, and `moves`: the `action`, `value` and bounds of each.
   * With no time limit it begins from an empty graph, so that no earlier search affects it.
   */
  think(board, { milliseconds = Infinity, simulations = Infinity }) {
    this.#deadline = performance.now() + milliseconds;
    this.#nodes = milliseconds === Infinity ? new Map() : this.#keptNodes;
    if (this.#nodes.size > MOST_NODES) this.#nodes.clear();
    const root = this.#node(board.slice());
    if (!root.edges) this.#expand(root);
    for (const edge of root.edges) if (edge.visits === 0) this.#follow(edge);
    root.update();

    let done = 0;
    const simulate = (most) => {
      for (; done < most && !this.#settled(root) && performance.now() < this.#deadline; done++) {
        this.#follow(root.select());
        root.update();
      }
    };
    if (simulations > FIRST_LOOK && root.stones <= ROOT_STONES) {
      simulate(FIRST_LOOK);
      this.#prove(root, Math.min(performance.now() + milliseconds / 3, this.#deadline));
    }
    simulate(simulations);

    const best = bestEdge(root);
    return {
      action: best.action,
      value: root.solved ? this.utility(root.low) : best.value,
      low: root.low,
      high: root.high,
      simulations: done,
      moves: root.edges.map(({ action, value, low, high }) => ({ action, value, low, high })),
    };
  }

  /** Whether the margin is known, and so is a move that makes it. */
  #settled(root) {
    return root.edges.some((edge) => edge.low === root.high);
  }

  /** Solve the root's moves, likeliest first: for their results, and then for their margins. */
  #prove(root, deadline) {
    const edges = [...root.edges].sort((a, b) => b.visits - a.visits);
    for (const signOnly of [true, false]) {
      for (const edge of edges) {
        if (this.#settled(root) || performance.now() > deadline) return;
        if (signOnly && edges.some(({ low }) => low > 0)) break;
        if (edge.high < root.low) continue;
        this.solver.narrow(edge.child, deadline, { signOnly });
        edge.child.update();
        root.update();
      }
    }
  }

  /** One simulation, from `edge` down to a board that is new or solved. */
  #follow(edge) {
    const node = edge.child;
    edge.visits++;
    if (node.solved) return;
    if (node.edges) {
      this.#follow(node.select());
    } else {
      if (node.stones <= LEAF_STONES) this.solver.narrow(node, this.#deadline);
      if (!node.solved) this.#expand(node);
    }
    node.update();
  }

  #expand(node) {
    const { logits, value } = this.network.evaluate(node.board);
    const actions = legalActions(node.board);
    const top = Math.max(...actions.map((action) => logits[action]));
    const weights = actions.map((action) => Math.exp(logits[action] - top));
    const total = weights.reduce((sum, weight) => sum + weight);
    node.networkValue = value ?? this.utility(marginOf(node.board));
    node.edges = actions.map((action, index) => {
      const after = node.board.slice();
      const passes = sow(after, action, this.variant) === PASSED;
      const prior = ((1 - EVEN_PRIOR) * weights[index]) / total + EVEN_PRIOR / actions.length;
      return new Edge(action, prior, this.#node(passes ? turnRound(after) : after), passes);
    });
  }

  #node(board) {
    const key = String.fromCharCode.apply(null, board);
    let node = this.#nodes.get(key);
    if (!node) this.#nodes.set(key, (node = new Node(board, this.utility)));
    return node;
  }
}
