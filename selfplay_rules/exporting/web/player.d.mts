/**
 * The numbers of the rules' own array, row after row. It can be stored as JSON, and no call changes
 * it. A whole number too large for JavaScript to hold exactly is a string of its digits.
 */
export type Position = readonly (number | string)[];
export type Level = "easy" | "medium" | "hard";

/** A search ends at whichever limit comes first. With none, it makes 600 simulations. */
export interface Budget {
  simulations?: number;
  milliseconds?: number;
  /** Above 0, the move is drawn from a softmax of the moves' values. */
  temperature?: number;
}

export interface Options extends Budget {
  /** In place of a budget. */
  level?: Level;
  /** Makes the draw of a level or a temperature repeat. */
  seed?: number;
  /** Cancels the search, whose promise is then rejected with the signal's reason. */
  signal?: AbortSignal;
}

export interface Choice {
  action: number;
  name: string;
  /** The mover's expected score, as a share of `stakes`: from -1 to 1. */
  value: number;
  /** Those that were made. A search ends early if its root is proven or its tree is full. */
  simulations: number;
  /** The least and the most that the mover's final margin can be, if a solver found either. */
  bounds?: [number, number];
}

/** Every method throws, or rejects, on a malformed position or an illegal action. */
export interface Player {
  readonly game: string;
  readonly players: number;
  /** The largest score. */
  readonly stakes: number;
  /** The shape of the rules' array. */
  readonly shape: readonly number[];
  readonly actionNames: readonly string[];
  readonly outcomeNames: readonly string[];
  /** `elo` is above the easy level, or null if there was no time to measure it. */
  readonly levels: Readonly<Record<Level, Budget & { elo: number | null }>>;

  start(): Position;
  /** The seat to move, from 0. It is -1 if the dice move next, and null once the game is over. */
  mover(position: Position): number | null;
  /** In ascending order. There are none unless a seat is to move. */
  legal(position: Position): number[];
  /** The probability of every outcome. They are all 0 unless the dice move next. */
  chances(position: Position): number[];
  /** Draws an outcome by those probabilities. */
  roll(position: Position, random?: () => number): number;
  /** The position after an action, or after an outcome of the dice. */
  move(position: Position, action: number): Position;
  /** As the rules give it: seat 0's score, or one for each seat. It is null until the end. */
  result(position: Position): number | number[] | null;
  /** What the rules' `page_board` gives, row after row, or null if they have none. */
  board(position: Position): number[] | null;
  /** What the rules' `page_cells` gives, or null if they have none. */
  cells(position: Position, action: number): number[] | null;
  /** Searches in slices of a few milliseconds. The searches of one player take turns. */
  choose(position: Position, options?: Options): Promise<Choice>;
}

/** Given `weights`, it does not fetch them, so that a page and its worker need one download. */
export function load(options?: { weights?: Uint8Array | Promise<Uint8Array> }): Promise<Player>;

/** `onProgress` is told how many bytes have arrived. `total` is 0 if it is not known. */
export function fetchWeights(
  onProgress?: (progress: { received: number; total: number }) => void,
): Promise<Uint8Array>;
