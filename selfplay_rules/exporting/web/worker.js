// The other end of thinker.js.

import { load } from "./player.mjs";

let player;
let search = new AbortController();

onmessage = async ({ data: { id, weights, position, budget } }) => {
  search.abort();
  const { signal } = (search = new AbortController());
  try {
    if (weights) player = await load({ weights });
    postMessage({ id, answer: position && (await player.choose(position, { ...budget, signal })) });
  } catch ({ message }) {
    postMessage({ id, error: message });
  }
};
