// Fetching and reading the client's .bin container. docs/reference/formats.md gives its layout.

import { readVariant } from "./variant.js";

const MAGIC = "WLCM";
const CONTAINER_VERSION = 1;

/**
 * The `arrays` and `strings` of a weights file, as Maps, and its `variant`. `onProgress` is told
 * the bytes `received` so far and their `total`, which is 0 if it is not known.
 */
export async function fetchWeights(url, onProgress = () => {}) {
  const response = await fetch(url, { cache: "no-cache" });
  if (!response.ok) throw new Error(`the host answered ${response.status}`);
  let bytes = await receive(response, onProgress);
  // A host that sends Content-Encoding has had the browser unpack the file already.
  if (bytes[0] === 0x1f && bytes[1] === 0x8b) bytes = await gunzip(bytes);
  return readWeights(bytes);
}

function receive({ headers, body }, onProgress) {
  // Under Content-Encoding, the length counts packed bytes while unpacked ones arrive.
  const total = headers.has("Content-Encoding") ? 0 : Number(headers.get("Content-Length"));
  let received = 0;
  const counter = new TransformStream({
    transform(chunk, output) {
      received += chunk.length;
      onProgress({ received, total });
      output.enqueue(chunk);
    },
  });
  return bytesOf(body.pipeThrough(counter));
}

function gunzip(bytes) {
  return bytesOf(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

async function bytesOf(stream) {
  try {
    return new Uint8Array(await new Response(stream).arrayBuffer());
  } catch {
    throw new Error("the file is cut off or damaged");
  }
}

export function readWeights(bytes) {
  const decoder = new TextDecoder();
  let offset = 0;

  function take(size) {
    if (size > bytes.length - offset) throw new Error("the file is cut off or damaged");
    offset += size;
    return bytes.slice(offset - size, offset);
  }
  const number = (size) => take(size).reduceRight((sum, byte) => sum * 256 + byte, 0);
  const text = (size) => decoder.decode(take(size));

  if (text(MAGIC.length) !== MAGIC) throw new Error("it is not a weights file");
  const version = number(4);
  if (version !== CONTAINER_VERSION) throw new Error(`its container version is ${version}`);
  const [arrayCount, stringCount] = [number(4), number(4)];
  const [arrays, strings] = [new Map(), new Map()];
  for (let entry = 0; entry < arrayCount; entry++) {
    arrays.set(text(number(2)), new Float32Array(take(4 * number(4)).buffer));
  }
  for (let entry = 0; entry < stringCount; entry++) strings.set(text(number(2)), text(number(4)));

  const format = strings.get("format_version") ?? "1";
  if (format !== "1") throw new Error(`its format_version is ${format}, and this page reads 1`);
  return { arrays, strings, variant: readVariant(strings.get("variant") ?? "kalah-6-4") };
}
