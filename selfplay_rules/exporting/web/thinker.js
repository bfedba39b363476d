// The page's end of a worker that searches, which leaves this thread to the animations.

export class Thinker {
  #worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
  /** The one request that is not answered yet. */
  #asked = null;
  #count = 0;

  constructor() {
    this.#worker.onmessage = ({ data: { id, answer, error } }) => {
      if (id !== this.#count) return;
      if (error === undefined) this.#asked.resolve(answer);
      else this.#asked.reject(new Error(error));
    };
    this.failure = new Promise((_, reject) => {
      this.#worker.onerror = ({ message }) =>
        reject(new Error(message ?? "its worker did not load"));
    });
  }

  /** Give it `{ weights }` once, and then `{ position, budget }`. Each request cancels the last. */
  ask(request) {
    this.#asked?.reject(new DOMException("A later request came", "AbortError"));
    this.#worker.postMessage({ id: ++this.#count, ...request });
    return new Promise((resolve, reject) => (this.#asked = { resolve, reject }));
  }
}
