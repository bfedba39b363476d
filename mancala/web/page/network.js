// The forward pass of the client's v2 and v1 networks. docs/reference/formats.md describes both.

import { Encoder, featureCount } from "./features.js";
import { createKernel, LANES, ROWS } from "./kernel.js";

const EPSILON = 1e-5;
const MARGIN_WEIGHT = 0.7;

const roundUp = (number, step) => Math.ceil(number / step) * step;

/** Makes a network's layers, which are functions of a vector, and lays them out in one memory. */
class Layers {
  #size = 0;
  #matrices = [];

  constructor(arrays) {
    this.arrays = arrays;
  }

  array(name, length) {
    const array = this.arrays.get(name);
    if (!array?.length) throw new Error(`the array ${name} is missing`);
    if (length !== undefined && array.length !== length) {
      throw new Error(`the array ${name} holds ${array.length} numbers, not ${length}`);
    }
    if (!array.every(Number.isFinite)) throw new Error(`the array ${name} is not finite`);
    return array;
  }

  scalar(name, absent) {
    return this.arrays.has(name) || absent === undefined ? this.array(name, 1)[0] : absent;
  }

  width(bias) {
    return this.array(bias).length;
  }

  /** x @ W + b on the first `inputs` of x, into a vector that the next call overwrites. */
  linear(prefix, number, inputs, outputs) {
    const weights = this.array(`${prefix}_w${number}`, inputs * outputs);
    const bias = this.array(`${prefix}_b${number}`, outputs);
    const stride = roundUp(outputs, LANES);
    const start = this.#reserve(inputs * stride);
    const out = this.#reserve(stride);
    const terms = this.#reserve(2 * roundUp(inputs + 1, ROWS));
    const matrix = { weights, inputs, outputs, stride, start, out, y: null };
    this.#matrices.push(matrix);
    return (x) => {
      const { floats, ints, addRows } = this.kernel;
      // Most inputs are zero after a ReLU, and their rows are never read.
      let end = terms;
      for (let input = 0; input < inputs; input++) {
        ints[end] = start + input * stride;
        floats[end + 1] = x[input];
        end += (x[input] !== 0) << 1;
      }
      for (; (end - terms) % (2 * ROWS); end += 2) {
        ints[end] = start;
        floats[end + 1] = 0;
      }
      matrix.y.set(bias);
      if (end > terms) addRows(terms, end, out, stride);
      return matrix.y;
    };
  }

  /** Linear, LayerNorm, add `skip` if it is given, ReLU. */
  normed(prefix, number, norm, inputs, outputs) {
    const linear = this.linear(prefix, number, inputs, outputs);
    const scale = this.array(`${prefix}_${norm}_scale`, outputs);
    const bias = this.array(`${prefix}_${norm}_bias`, outputs);
    const zeros = new Float32Array(outputs);
    return (x, skip = zeros) => normalise(linear(x), scale, bias, skip);
  }

  /** Call once, after the last layer is made. */
  allocate(options) {
    this.kernel = createKernel(this.#size, options);
    const { floats } = this.kernel;
    for (const matrix of this.#matrices) {
      const { weights, inputs, outputs, stride, start, out } = matrix;
      for (let row = 0; row < inputs; row++) {
        floats.set(weights.subarray(row * outputs, (row + 1) * outputs), start + row * stride);
      }
      matrix.y = floats.subarray(out, out + outputs);
    }
  }

  #reserve(size) {
    this.#size += size;
    return this.#size - size;
  }
}

function normalise(y, scale, bias, skip) {
  const width = y.length;
  let sum = 0;
  let squares = 0;
  for (let i = 0; i < width; i++) {
    sum += y[i];
    squares += y[i] * y[i];
  }
  const mean = sum / width;
  const factor = 1 / Math.sqrt(Math.max(squares / width - mean * mean, 0) + EPSILON);
  for (let i = 0; i < width; i++) {
    y[i] = relu((y[i] - mean) * factor * scale[i] + bias[i] + skip[i]);
  }
  return y;
}

/** Without a branch, which the processor would guess wrongly half of the time. */
const relu = (x) => 0.5 * (x + Math.abs(x));

function residualNetwork(layers, pits) {
  const width = layers.scalar("hidden_dim");
  const input = layers.normed("proj", "", "ln", featureCount(pits), width);
  const blocks = [];
  for (let block = 0; block < layers.scalar("num_blocks"); block++) {
    blocks.push([1, 2].map((n) => layers.normed(`res${block}`, n, `ln${n}`, width, width)));
  }
  function head(name, outputs) {
    const units = layers.width(`${name}_b1`);
    const hidden = layers.normed(name, 1, "ln", width, units);
    const output = layers.linear(name, 2, units, outputs);
    return (x) => output(hidden(x));
  }
  const [policy, value] = [head("policy", pits), head("value", 1)];
  return {
    shape: `${width}×${blocks.length}`,
    forward(features) {
      let x = input(features);
      for (const [first, second] of blocks) x = second(first(x), x);
      return { logits: policy(x), value: Math.tanh(value(x)[0]) };
    },
  };
}

function plainNetwork(layers, pits, strings) {
  // The client compares the name exactly: "ReLU" means tanh.
  const activation = strings.get("activation") === "relu" ? relu : Math.tanh;
  const inputs = layers.array("fe_w0").length / layers.width("fe_b0");
  if (![2 * pits + 2, 5 * pits + 2, featureCount(pits)].includes(inputs)) {
    throw new Error(`the network takes ${inputs} inputs`);
  }
  function body(prefix, count) {
    const widths = [inputs];
    const steps = [];
    for (let layer = 0; layer < count; layer++) {
      widths.push(layers.width(`${prefix}_b${layer}`));
      steps.push(layers.linear(prefix, layer, widths[layer], widths[layer + 1]));
    }
    const run = (features) => steps.reduce((x, step) => step(x).map(activation), features);
    return { widths, run };
  }
  const shared = body("fe", layers.scalar("n_layers"));
  const valueLayers = layers.scalar("vf_n_layers", 0);
  const own = valueLayers > 0 ? body("vf", valueLayers) : null;
  const policy = layers.linear("action", "", shared.widths.at(-1), pits);
  const hasValue = layers.arrays.has("value_w");
  const value = hasValue && layers.linear("value", "", (own ?? shared).widths.at(-1), 1);
  return {
    shape: shared.widths.join("-"),
    forward(features) {
      const hidden = shared.run(features);
      return {
        logits: policy(hidden),
        value: hasValue ? value(own?.run(features) ?? hidden)[0] : null,
      };
    },
  };
}

/** The scale of the values. docs/reference/formats.md gives that of a file that records none. */
function marginWeightOf(strings, hasValue) {
  const usual = strings.has("format_version") ? MARGIN_WEIGHT : 0;
  return hasValue ? Number(strings.get("margin_weight") ?? usual) : MARGIN_WEIGHT;
}

/**
 * `evaluate(board)` gives the unmasked `logits`, which the next call overwrites, and the mover's
 * `value` from -1 to 1, or null without a value head. Throws if the arrays make no network.
 */
export function createNetwork({ arrays, strings, variant }, options) {
  const layers = new Layers(arrays);
  const build = layers.scalar("version", 1) >= 2 ? residualNetwork : plainNetwork;
  const { shape, forward } = build(layers, variant.pits, strings);
  layers.allocate(options);
  const encoder = new Encoder(variant);
  return {
    shape,
    simd: layers.kernel.simd,
    marginWeight: marginWeightOf(strings, build === residualNetwork || arrays.has("value_w")),
    evaluate: (board) => forward(encoder.encode(board)),
  };
}
