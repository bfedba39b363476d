// What outlives a reload of this tab. A browser that forbids storage just forgets.

const KEY = `kalah ${new URL(".", import.meta.url).pathname}`;

export function recall() {
  try {
    return JSON.parse(sessionStorage.getItem(KEY)) ?? {};
  } catch {
    return {};
  }
}

export function remember(state) {
  try {
    sessionStorage.setItem(KEY, JSON.stringify(state));
  } catch {
    // The game goes on without it.
  }
}
