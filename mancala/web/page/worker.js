// The Web Worker that holds the network and the search. engine.js is the other end.

let think;

async function load({ url }) {
  // Firefox can leave a worker waiting for ever, with no error, if a static import is missing.
  const [{ choose }, { createNetwork }, { Search }, { fetchWeights }] = await Promise.all([
    import("./levels.js"),
    import("./network.js"),
    import("./search.js"),
    import("./weights.js"),
  ]);
  try {
    const weights = await fetchWeights(url, (progress) => postMessage({ progress }));
    const network = createNetwork(weights);
    const search = new Search(network, weights.variant);
    think = ({ board, level }) => choose(search, board, level);
    return { variant: weights.variant, shape: network.shape, simd: network.simd };
  } catch (error) {
    throw Object.assign(error, { file: url });
  }
}

onmessage = async ({ data }) => {
  try {
    postMessage({ result: data.url ? await load(data) : think(data) });
  } catch ({ message, file }) {
    postMessage({ error: message, file });
  }
};
