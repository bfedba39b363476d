// The page's end of the Web Worker. The worker is started once, so that play needs no network.

export class Engine {
  #worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
  #running = null;
  #waiting = null;

  constructor() {
    this.#worker.onmessage = ({ data }) => {
      if (data.progress) this.#running.onProgress(data.progress);
      else this.#finish(data);
    };
    this.#worker.onerror = (event) => {
      this.#finish({ error: event.message ?? "the worker's scripts did not load" });
    };
  }

  /**
   * Resolves to the weights' `variant`, their `shape` in words, and whether `simd` works. An error
   * has `url` as its `file` if the weights are at fault. `onProgress` is as in weights.js.
   */
  load(url, onProgress) {
    return this.#ask({ url }, onProgress);
  }

  /** Resolves to what `choose` in levels.js gives, or to null if a newer request displaces it. */
  think(board, level) {
    return this.#ask({ board, level });
  }

  /** The worker cannot be interrupted, so only the newest request waits for it. */
  #ask(message, onProgress) {
    return new Promise((resolve, reject) => {
      this.#waiting?.resolve(null);
      this.#waiting = { message, onProgress, resolve, reject };
      if (!this.#running) this.#sendNext();
    });
  }

  #sendNext() {
    [this.#running, this.#waiting] = [this.#waiting, null];
    if (this.#running) this.#worker.postMessage(this.#running.message);
  }

  #finish({ result, error, file }) {
    if (error === undefined) this.#running?.resolve(result);
    else this.#running?.reject(Object.assign(new Error(error), { file }));
    this.#sendNext();
  }
}
