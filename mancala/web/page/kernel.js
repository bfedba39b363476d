// The inner loop of the forward pass: adding scaled rows of a matrix to a vector.
//
// There is a plain version, and the same loop in WebAssembly SIMD. The page has no build step, so
// that one is assembled here. The encoding is in chapter 5 of the WebAssembly specification.

/** Rows are added this many at a time. */
export const ROWS = 4;
/** A row's length must be a multiple of this. */
export const LANES = 4;

const PAGE_BYTES = 65536;

/**
 * Memory for `size` numbers, seen both as `floats` and as `ints`, and a function on it:
 *
 *     addRows(terms, end, out, width)
 *
 * All are counts of numbers. From `terms` to `end` lie pairs of a row's start (an int) and its
 * factor (a float), a multiple of ROWS of them and not none. Each row times its factor is added
 * to the `width` floats from `out`.
 */
export function createKernel(size, { simd = true } = {}) {
  if (simd) {
    try {
      return simdKernel(size);
    } catch {
      // The browser lacks SIMD, or the host's security policy forbids WebAssembly.
    }
  }
  return plainKernel(size);
}

function plainKernel(size) {
  const floats = new Float32Array(size);
  const ints = new Int32Array(floats.buffer);
  function addRows(terms, end, out, width) {
    for (let at = terms; at < end; at += 2 * ROWS) {
      const a = ints[at], b = ints[at + 2], c = ints[at + 4], d = ints[at + 6];
      const p = floats[at + 1], q = floats[at + 3], r = floats[at + 5], s = floats[at + 7];
      for (let i = 0; i < width; i++) {
        floats[out + i] +=
          p * floats[a + i] + q * floats[b + i] + (r * floats[c + i] + s * floats[d + i]);
      }
    }
  }
  return { floats, ints, addRows, simd: false };
}

function simdKernel(size) {
  const memory = new WebAssembly.Memory({ initial: Math.ceil((4 * size) / PAGE_BYTES) });
  const module = new WebAssembly.Module(assemble());
  const { addRows } = new WebAssembly.Instance(module, { page: { memory } }).exports;
  const [floats, ints] = [new Float32Array(memory.buffer), new Int32Array(memory.buffer)];
  return { floats, ints, addRows, simd: true };
}

// Instructions, as nested lists of bytes. Operands come first, and constants are below 64.
const get = (local) => [0x20, local];
const set = (local, value) => [value, 0x21, local];
const constant = (number) => [0x41, number];
const add = (a, b) => [a, b, 0x6a];
const inBytes = (count) => [count, constant(2), 0x74];
const below = (a, b) => [a, b, 0x49];
const load = (address, offset) => [address, 0x28, 2, offset];
const doWhile = (body, condition) => [0x03, 0x40, body, condition, 0x0d, 0, 0x0b];
const loadLanes = (address) => [address, 0xfd, 0x00, 2, 0];
const loadToEveryLane = (address, offset) => [address, 0xfd, 0x09, 2, offset];
const storeLanes = (address, value) => [address, value, 0xfd, 0x0b, 2, 0];
const addLanes = (a, b) => [a, b, 0xfd, 0xe4, 0x01];
const multiplyLanes = (a, b) => [a, b, 0xfd, 0xe6, 0x01];

function addRowsCode() {
  const [terms, end, out, width, column] = [0, 1, 2, 3, 4];
  const rows = [5, 6, 7, 8];
  const factors = [9, 10, 11, 12];
  const [a, b, c, d] = rows.map((row, i) =>
    multiplyLanes(get(factors[i]), loadLanes(add(get(row), get(column)))),
  );
  const target = add(get(out), get(column));
  const eachColumn = [
    storeLanes(target, addLanes(loadLanes(target), addLanes(addLanes(a, b), addLanes(c, d)))),
    set(column, add(get(column), constant(4 * LANES))),
  ];
  const eachGroup = [
    rows.map((row, i) => set(row, inBytes(load(get(terms), 8 * i)))),
    factors.map((factor, i) => set(factor, loadToEveryLane(get(terms), 8 * i + 4))),
    set(column, constant(0)),
    doWhile(eachColumn, below(get(column), get(width))),
    set(terms, add(get(terms), constant(8 * ROWS))),
  ];
  return [
    [terms, end, out, width].map((argument) => set(argument, inBytes(get(argument)))),
    doWhile(eachGroup, below(get(terms), get(end))),
  ];
}

/** A module that imports page.memory and exports addRows. */
function assemble() {
  const [I32, V128, FUNCTION, END] = [0x7f, 0x7b, 0x60, 0x0b];
  const leb128 = (n) => (n < 128 ? [n] : [(n & 127) | 128, ...leb128(n >> 7)]);
  const sized = (...parts) => [leb128(parts.flat(Infinity).length), parts];
  const list = (...items) => [items.length, items];
  const name = (text) => sized(...new TextEncoder().encode(text));
  const section = (id, entry) => [id, sized(list(entry))];
  const locals = list([1 + ROWS, I32], [ROWS, V128]);
  const parts = [
    [0x00, 0x61, 0x73, 0x6d, 1, 0, 0, 0], // Magic and version.
    section(1, [FUNCTION, list(I32, I32, I32, I32), list()]), // Types.
    section(2, [name("page"), name("memory"), 0x02, 0, 0]), // Imports: a memory of any size.
    section(3, [0]), // Functions, by type.
    section(7, [name("addRows"), 0x00, 0]), // Exports.
    section(10, sized(locals, addRowsCode(), END)), // Code.
  ];
  return new Uint8Array(parts.flat(Infinity));
}
