// All that a view shows is in the fragment, which works the same under a token's path and in a file.

export function queryText(query) {
  return new URLSearchParams(Object.entries(query).filter(([, value]) => value != null && value !== "")).toString();
}

export function address(view, query = {}) {
  const text = queryText(query);
  return `#/${view}${text && "?"}${text}`;
}

export function currentAddress() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { view, query: Object.fromEntries(new URLSearchParams(query)) };
}

export const FILTER_NAMES = {
  only: "environment",
  outcome: "outcome",
  cause: "cause",
  stop: "stop reason",
  tag: "tag",
  q: "text",
};

/** The part of a query that chooses and orders the episodes of a run. */
export function listQuery(query) {
  return Object.fromEntries(["run", ...Object.keys(FILTER_NAMES), "order"].map((name) => [name, query[name]]));
}

export const episodeAddress = (query, { env, task, sample }) =>
  address("episode", { ...listQuery(query), env, task, sample });
