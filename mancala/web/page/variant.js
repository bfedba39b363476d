// A variant, { pits, stones, emptyCapture }, and its name in weights and logs.

export function readVariant(name) {
  const match = /^kalah-([4-8])-([1-8])(-empty)?$/.exec(name);
  if (!match) throw new Error(`this page does not play ${name}`);
  return { pits: Number(match[1]), stones: Number(match[2]), emptyCapture: Boolean(match[3]) };
}

export function variantName({ pits, stones, emptyCapture }) {
  return `kalah-${pits}-${stones}${emptyCapture ? "-empty" : ""}`;
}
