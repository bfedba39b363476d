// The Web Worker that holds the network and the search. engine.js is the other end.

import { choose } from "./levels.js";
import { createNetwork } from "./network.js";
import { Search } from "./search.js";
import { fetchWeights } from "./weights.js";

let search;

async function load({ url }) {
  const weights = await fetchWeights(url);
  const network = createNetwork(weights);
  search = new Search(network, weights.variant);
  return { variant: weights.variant, shape: network.shape, simd: network.simd };
}

onmessage = async ({ data }) => {
  try {
    postMessage({ result: data.url ? await load(data) : choose(search, data.board, data.level) });
  } catch (error) {
    postMessage({ error: error.message });
  }
};
