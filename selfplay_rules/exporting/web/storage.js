// What outlives a reload of this tab. A browser that forbids storage just forgets.

const KEY = `selfplay ${new URL(".", import.meta.url).pathname}`;
const VERSION = 1;

/** What was remembered of the game of that name. */
export function recall(name) {
  try {
    const saved = JSON.parse(sessionStorage.getItem(KEY));
    return saved.version === VERSION && saved.name === name ? saved : {};
  } catch {
    return {};
  }
}

export function remember(name, state) {
  try {
    sessionStorage.setItem(KEY, JSON.stringify({ version: VERSION, name, ...state }));
  } catch {
    // The game goes on without it.
  }
}
