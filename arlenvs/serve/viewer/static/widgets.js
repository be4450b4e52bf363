// The pieces that several views share.
import { address } from "./address.js";
import { h, set } from "./dom.js";
import { count, percent, runName } from "./format.js";

const TONES = new Map([
  ["success", "good"],
  ["complete", "good"],
  ["failure", "bad"],
  ["died", "bad"],
  ["error", "warn"],
  ["incomplete", "warn"],
  ["running", "live"],
]);
// An episode that failed its task is finished. These ended in an error, and have no score.
const STAGES = { queued: "queued", running: "running", finished: "finished", failed: "with errors" };

export const PAGE_ROWS = 50;

export const link = (href, ...children) => h("a", set({ href }), children);
export const badge = (text, tone = TONES.get(text) ?? "plain") => h(`span.badge.${tone}`, text);
export const notices = (texts) => texts.map((text) => h("p.notice", text));
export const empty = (...children) => h("p.empty", children);
export const stat = (name, value, ...more) => h("div.stat", h("span.label", name), h("strong", value), more);
export const chips = (values, write = (value) => value) =>
  h(
    "div.chips",
    Object.entries(values).map(([name, value]) => h("span.chip", name, " ", h("b", write(value)))),
  );
export const heading = (title, ...more) => h("div.heading", h("h1", title), more);

/** A 95% interval and its mean, on a scale from `least` to 1. */
export function intervalBar({ mean, low, high }, least = 0) {
  const at = (value) => `${(100 * (value - least)) / (1 - least)}%`;
  return h(
    least ? "span.interval.centred" : "span.interval",
    h("i", set({ style: { left: at(low), width: at(high - low + least) } })),
    h("b", set({ style: { left: at(mean) } })),
  );
}

export function estimate(value) {
  if (!value) return "–";
  const range = h("small", `${percent(value.low)} to ${percent(value.high)}`);
  return h("span.estimate", h("strong", percent(value.mean)), intervalBar(value), range);
}

export function progressBar(progress) {
  const part = (stage) => h(`i.${stage}`, set({ style: { flexGrow: progress[stage] } }));
  return h("span.progress", ["finished", "failed", "running", "queued"].map(part));
}

export function progressCounts(progress) {
  const one = ([stage, words]) => h(`span.stage.${stage}`, h("b", count(progress[stage])), ` ${words}`);
  return h("div.stages", Object.entries(STAGES).map(one));
}

/** `columns` maps a heading to its classes. A row with an address opens it wherever it is clicked. */
export function table(columns, rows) {
  const classes = Object.values(columns);
  const row = ({ href, cells }) => {
    const click = (event) => {
      if (!event.target.closest("a, input, label") && getSelection().isCollapsed) location.hash = href;
    };
    const made = cells.map((cell, n) => h(`td${classes[n]}`, cell));
    return href ? h("tr.opens", set({ click }), made) : h("tr", made);
  };
  const head = h(
    "tr",
    Object.keys(columns).map((name, n) => h(`th${classes[n]}`, name)),
  );
  return h("div.scroll", h("table", h("thead", head), h("tbody", rows.map(row))));
}

/** Its content is made when it first opens. `name` keeps it open while a live view is drawn again. */
export function fold(name, title, content) {
  const details = h("details", set({ "data-fold": name }), h("summary", title));
  details.fillIn = () => details.children.length === 1 && details.append(h("div.folded", content()));
  details.addEventListener("toggle", details.fillIn);
  return details;
}

/** Links to the neighbours. The keyboard follows them by their `rel`. */
export function stepper(previous, text, next) {
  const step = (href, rel, label, mark) => h("a.button", set({ href, rel, title: label, "aria-label": label }), mark);
  return h(
    "nav.stepper",
    step(previous, "prev", "Previous (←)", "←"),
    h("span", text),
    step(next, "next", "Next (→)", "→"),
  );
}

export function pager(view, query, { page, pages }) {
  const to = (other) => (other >= 1 && other <= pages ? address(view, { ...query, page: other }) : null);
  return pages > 1 && stepper(to(page - 1), `Page ${count(page)} of ${count(pages)}`, to(page + 1));
}

export const placeText = ({ place, total }) =>
  place === null ? "outside the filter" : `${count(place + 1)} of ${count(total)}`;

/** The page of a list on which this place is. */
export const pageOf = (place) => (place >= PAGE_ROWS ? Math.floor(place / PAGE_ROWS) + 1 : null);

/** The steps of a trail down to a folder: each training that holds it, and then its own name within the last. */
export function trailTo(name, trainings = [], href = null) {
  const names = [...trainings, name];
  const within = (own, at) => (at && names[at - 1] !== "." ? own.slice(names[at - 1].length + 1) : runName(own));
  return names.map((own, at) => [within(own, at), at < trainings.length ? address("training", { run: own }) : href]);
}
