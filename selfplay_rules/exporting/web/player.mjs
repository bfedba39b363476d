// A player of one game, for a page, a worker or Node. player.d.mts describes it.

const WEIGHTS = new URL("./weights.bin.gz", import.meta.url);
const RELAXED = new URL("./relaxed.wasm", import.meta.url);
const PLAIN = new URL("./plain.wasm", import.meta.url);

const [CHANCE, OVER, WHOLE_BOARD, UNBOUNDED] = [-1, -2, -1, 2 ** 30];
const USUAL_SIMULATIONS = 600;
/** A search lets other tasks run after each slice of so many milliseconds. */
const SLICE = 4;
const TYPES = {
  bool: Uint8Array,
  int8: Int8Array,
  uint8: Uint8Array,
  int16: Int16Array,
  uint16: Uint16Array,
  int32: Int32Array,
  uint32: Uint32Array,
  int64: BigInt64Array,
  uint64: BigUint64Array,
  float32: Float32Array,
  float64: Float64Array,
};
/** With `Math`, what the compiled code may import. A name that ends in f is the same in float32. */
const IMPORTS = {
  now: () => performance.now(),
  exp2: (x) => 2 ** x,
  fmax: Math.max,
  fmin: Math.min,
  fmod: (x, y) => x % y,
  round: (x) => Math.sign(x) * Math.round(Math.abs(x)),
};

export async function load({ weights = fetchWeights() } = {}) {
  const code = instantiate(RELAXED).catch((error) =>
    error.file ? Promise.reject(error) : instantiate(PLAIN),
  );
  const [exports, bytes] = await Promise.all([code, weights]);
  return about(WEIGHTS, () => new Player(exports, bytes));
}

export function fetchWeights(onProgress) {
  return about(WEIGHTS, async () => unpack(await read(WEIGHTS, onProgress)));
}

/** Run `work`, and name the file in any error. */
async function about(url, work) {
  try {
    return await work();
  } catch (cause) {
    const file = url.pathname.split("/").at(-1);
    throw Object.assign(new Error(`Cannot load ${file}: ${cause.message}`, { cause }), { file });
  }
}

/** An engine with no relaxed vector instructions refuses the first file, and takes the second. */
async function instantiate(url) {
  const env = new Proxy(IMPORTS, {
    get: (own, name) => own[name.replace(/f$/, "")] ?? Math[name.replace(/f$/, "")],
  });
  const bytes = await about(url, () => read(url));
  return (await WebAssembly.instantiate(bytes, { env })).instance.exports;
}

async function read(url, onProgress) {
  if (url.protocol === "file:") {
    const files = "node:fs/promises"; // In a variable, so that a bundler leaves it alone.
    return (await import(/* webpackIgnore: true */ /* @vite-ignore */ files)).readFile(url);
  }
  const response = await fetch(url);
  if (!response.ok) throw new Error(`the host answered ${response.status}`);
  const { headers, body } = response;
  const total = headers.has("Content-Encoding") ? 0 : Number(headers.get("Content-Length"));
  let received = 0;
  const transform = (chunk, controller) => {
    onProgress?.({ received: (received += chunk.length), total });
    controller.enqueue(chunk);
  };
  return bytesOf(body.pipeThrough(new TransformStream({ transform })));
}

/** A host that sends `Content-Encoding: gzip` has had the browser unpack it already. */
async function unpack(bytes) {
  if (bytes[0] !== 0x1f) return bytes;
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return bytesOf(stream).catch(() => new Uint8Array());
}

const bytesOf = async (stream) => new Uint8Array(await new Response(stream).arrayBuffer());

/** Resolves in a later task. A timer would wait 4 ms, and far longer in a hidden tab. */
const nextTask = (() => {
  if (globalThis.setImmediate) return () => new Promise((resolve) => setImmediate(resolve));
  const [{ port1, port2 }, waiting] = [new MessageChannel(), []];
  port1.onmessage = () => waiting.shift()();
  return () => new Promise((resolve) => port2.postMessage(waiting.push(resolve)));
})();

const shown = (value) => (typeof value === "string" ? `"${value}"` : String(value)).slice(0, 40);

class Player {
  #code;
  #handle;
  /** Addresses: of the position that a call is given, and of room for what it writes. */
  #given;
  #room;
  #type;
  #size;
  /** Settles when the searches that have been asked for so far are over. */
  #idle = Promise.resolve();

  constructor(code, weights) {
    this.#code = code;
    const [copy, slot] = [code.calloc(1, weights.length + 1), code.calloc(1, 8)];
    this.#view(Uint8Array, copy, weights.length).set(weights);
    this.#checked(code.selfplay_load(copy, weights.length, slot));
    this.#handle = this.#view(Uint32Array, slot, 1)[0];
    Object.assign(this, JSON.parse(this.#text(code.selfplay_description(this.#handle))));
    this.#type = TYPES[this.type];
    this.#size = this.shape.reduce((size, side) => size * side);
    this.#given = code.calloc(8, this.#size);
    this.#room = code.calloc(
      8,
      2048 + this.#size + this.actionNames.length + this.outcomeNames.length,
    );
  }

  start() {
    this.#checked(this.#code.selfplay_start(this.#handle, this.#room));
    return this.#positionMade();
  }

  mover(position) {
    const seat = this.#call("mover", position);
    return seat === OVER ? null : seat;
  }

  legal(position) {
    const count = this.#call("legal", position, this.#room);
    return [...this.#view(Int32Array, this.#room, count)];
  }

  chances(position) {
    this.#call("chances", position, this.#room);
    return [...this.#view(Float64Array, this.#room, this.outcomeNames.length)];
  }

  roll(position, random = Math.random) {
    if (this.mover(position) !== CHANCE) throw new Error("The dice do not move next");
    const chances = this.chances(position);
    let left = random() * chances.reduce((sum, chance) => sum + chance);
    const outcome = chances.findIndex((chance) => (left -= chance) < 0);
    return outcome < 0 ? chances.findLastIndex(Boolean) : outcome;
  }

  move(position, action) {
    const [seat, isNumber] = [this.mover(position), action === (action | 0)];
    const names = seat === CHANCE ? this.outcomeNames : this.actionNames;
    if (seat === null) throw new RangeError("The game is over, so no action is legal");
    if (!isNumber || !(action in names)) {
      throw new RangeError(
        `Illegal action ${shown(action)}: expected a number from 0 to ${names.length - 1}`,
      );
    }
    const code = this.#code.selfplay_move(this.#handle, this.#given, action, this.#room);
    this.#checked(code, `Cannot play ${action} (${names[action]}): `);
    return this.#positionMade();
  }

  result(position) {
    if (!this.#call("result", position, this.#room)) return null;
    const scores = [...this.#view(Float64Array, this.#room, this.players)];
    return this.scoresEachSeat ? scores : scores[0];
  }

  board(position) {
    if (!this.page.shape) return null;
    this.#call("draw", position, WHOLE_BOARD, this.#room);
    return [
      ...this.#view(
        Int32Array,
        this.#room,
        this.page.shape.reduce((size, side) => size * side),
      ),
    ];
  }

  cells(position, action) {
    if (!this.page.hasCells) return null;
    if (!this.legal(position).includes(action))
      throw new RangeError(`Illegal action ${shown(action)}`);
    this.#call("draw", position, action, this.#room);
    return [...this.#view(Int32Array, this.#room, 2)].filter((cell) => cell >= 0);
  }

  async choose(position, { signal, seed, ...asked } = {}) {
    const budget = this.#budgetOf(asked);
    if (seed !== undefined && !Number.isSafeInteger(seed)) {
      throw new RangeError(`seed is ${shown(seed)}: it should be a whole number`);
    }
    this.mover(position);
    const root = this.#positionMade(this.#given); // The caller may change its own meanwhile.
    signal?.throwIfAborted();
    const search = this.#idle.then(() => this.#search(root, budget, seed, signal));
    this.#idle = search.catch(() => {});
    return new Promise((resolve, reject) => {
      const abort = () => reject(signal.reason);
      signal?.addEventListener("abort", abort);
      search.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
    });
  }

  async #search(position, { simulations, milliseconds, temperature }, seed, signal) {
    const luck = seed ?? Math.floor(Math.random() * 2 ** 53);
    if (temperature) this.#code.selfplay_seed(this.#handle, BigInt(luck));
    this.#view(BigInt64Array, this.#room, 1)[0] = BigInt(Math.min(simulations, 2 ** 31));
    this.#view(Float64Array, this.#room + 8, 2).set([milliseconds, temperature]);
    this.#call("begin", position, this.#room);
    do {
      await nextTask();
      signal?.throwIfAborted();
    } while (!this.#checked(this.#code.selfplay_think(this.#handle, SLICE, this.#room)));
    const [action, made, low, high] = this.#view(Int32Array, this.#room, 4);
    const [value] = this.#view(Float64Array, this.#room + 16, 1);
    const bounds = [low === -UNBOUNDED ? -Infinity : low, high === UNBOUNDED ? Infinity : high];
    const proof = bounds.some(Number.isFinite) ? { bounds } : {};
    return { action, name: this.actionNames[action], value, simulations: made, ...proof };
  }

  #budgetOf({ level, ...asked }) {
    const given = Object.entries(asked).filter(([, value]) => value !== undefined);
    const budget = { simulations: 0, milliseconds: 0, temperature: 0 };
    if (level !== undefined) {
      if (given.length) throw new TypeError(`A level does not go with ${given[0][0]}: give one`);
      if (Object.hasOwn(this.levels, level)) return { ...budget, ...this.levels[level] };
      throw new RangeError(
        `level is ${shown(level)}: expected ${Object.keys(this.levels).join(", ")}`,
      );
    }
    for (const [name, value] of given) {
      if (!Object.hasOwn(budget, name)) throw new TypeError(`choose has no option called ${name}`);
      const [isWhole, mayBeZero] = [
        name === "simulations",
        name === "temperature" || asked.temperature,
      ];
      const isNumber = isWhole ? Number.isInteger(value) : Number.isFinite(value);
      if (!isNumber || value < 0 || (value === 0 && !mayBeZero)) {
        throw new RangeError(
          `${name} is ${shown(value)}: it should be a ${isWhole ? "whole " : ""}number above 0`,
        );
      }
      budget[name] = value;
    }
    return Object.values(budget).some(Boolean)
      ? budget
      : { ...budget, simulations: USUAL_SIMULATIONS };
  }

  #call(name, position, ...more) {
    this.#hold(position);
    return this.#checked(this.#code[`selfplay_${name}`](this.#handle, this.#given, ...more));
  }

  /** Copy a position to where the compiled code reads it. */
  #hold(position) {
    const fault = (cause) => new TypeError(`Malformed position: ${cause}`);
    const isArray = Array.isArray(position) || ArrayBuffer.isView(position);
    if (!isArray) throw fault(`expected an array, not ${shown(position)}`);
    const numbers = Array.isArray(position[0]) ? position.flat(Infinity) : position;
    if (numbers.length !== this.#size) {
      throw fault(`it has ${numbers.length} numbers, and one of ${this.game} has ${this.#size}`);
    }
    const held = this.#view(this.#type, this.#given, this.#size);
    const [isWide, isFloat] = [this.type.endsWith("int64"), this.type.startsWith("float")];
    for (let at = 0; at < held.length; at++) {
      const given = numbers[at];
      const isWhole =
        isWide &&
        (Number.isSafeInteger(given) || (typeof given !== "number" && /^-?\d+$/.test(given)));
      const number = isWhole ? BigInt(given) : given;
      if (typeof number === typeof held[at]) held[at] = number;
      const fits = isFloat
        ? Number.isFinite(number) && Number.isFinite(held[at])
        : held[at] === number;
      if (!fits || (this.type === "bool" && number > 1)) {
        throw fault(`its number ${at} is ${shown(given)}, which does not fit ${this.type}`);
      }
    }
  }

  #positionMade(address = this.#room) {
    const plain = (wide) => (Number.isSafeInteger(Number(wide)) ? Number(wide) : String(wide));
    const numbers = this.#view(this.#type, address, this.#size);
    return Array.from(numbers, this.type.endsWith("int64") ? plain : undefined);
  }

  #checked(code, context = "") {
    if (code >= OVER) return code;
    throw new Error(context + this.#text(this.#code.selfplay_error(code)));
  }

  /** A view is made for each use, since the memory may have grown and moved. */
  #view(type, address, length) {
    return new type(this.#code.memory.buffer, address, length);
  }

  #text(address) {
    const bytes = this.#view(Uint8Array, address);
    return new TextDecoder().decode(bytes.subarray(0, bytes.indexOf(0)));
  }
}
