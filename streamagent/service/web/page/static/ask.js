// Asks the service.

const TIMEOUT_MS = 10000;

/** The JSON at a path, or undefined if the service does not answer. */
export const ask = (path, query) =>
  fetch(`${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(TIMEOUT_MS) })
    .then((response) => response.json())
    .catch(() => undefined);
