// From the address to the page. A view gives its parts, each a function and its arguments, and only
// a part whose arguments changed is drawn again: so a live run disturbs no menu, selection or open fold.
import { currentAddress } from "./address.js";
import { compareView, pairView } from "./compare.js";
import { h } from "./dom.js";
import { episodeView } from "./episode.js";
import { listenToKeys } from "./keys.js";
import { runView } from "./run.js";
import { runsView } from "./runs.js";
import { trainingView } from "./training.js";
import { link, notices } from "./widgets.js";

const VIEWS = new Map([
  ["", runsView],
  ["run", runView],
  ["episode", episodeView],
  ["compare", compareView],
  ["pair", pairView],
  ["training", trainingView],
]);
const POLL_MILLISECONDS = 1000;

const main = document.querySelector("main");
const onPage = { hash: null, place: null, keys: [], loading: null, timer: null, listTops: new Map() };

/** Open the folds of `part` whose twins in `old` are open, and those within them. */
function openAsIn(old, part) {
  const outermost = (parent) =>
    [...parent.querySelectorAll("details")].filter((inner) => inner.parentNode.closest("details") === parent.closest("details"));
  const twins = outermost(old);
  outermost(part).forEach((details, n) => {
    details.open = Boolean(twins[n]?.open) && twins[n].dataset.fold === details.dataset.fold;
    if (!details.open) return;
    details.fillIn();
    openAsIn(twins[n], details);
  });
}

function drawPart(index, [draw, ...values]) {
  const key = JSON.stringify([draw.name, values]);
  if (onPage.keys[index] === key) return;
  const [old, part] = [main.children[index], h("div.part", draw(...values))];
  const focused = old?.contains(document.activeElement) && document.activeElement;
  if (old) openAsIn(old, part);
  if (old) old.replaceWith(part);
  else main.append(part);
  onPage.keys[index] = key;
  const twin = focused?.id && document.getElementById(focused.id);
  if (twin && onPage.hash === location.hash) twin.value = focused.value;
  if (twin) twin.focus();
}

/** The same for every spelling of an address. */
const sameAddress = (hash) => hash.split(/[?&]/).sort().join("&");
// What stands above a list may be drawn otherwise next time, so its place is kept by where the list begins.
const listTop = () => (main.querySelector("#episodes, #tasks") ?? main).getBoundingClientRect().top;

function scrollFor(turn, isNewPlace) {
  const wanted = main.querySelector(`[data-turn="${Number(turn)}"]`);
  const [before, filters] = [onPage.listTops.get(sameAddress(location.hash)), main.querySelector(".filters")];
  if (wanted) wanted.scrollIntoView();
  else if (isNewPlace) scrollTo(0, before === undefined ? 0 : scrollY + listTop() - before);
  else if (filters && (listTop() < 0 || listTop() > innerHeight * 0.7)) filters.scrollIntoView();
}

function drawPage({ trail, parts, place = location.hash, turn }) {
  const [isNewPlace, isNewAddress] = [place !== onPage.place, location.hash !== onPage.hash];
  if (isNewPlace) {
    if (main.querySelector("#episodes, #tasks, .cards")) onPage.listTops.set(sameAddress(onPage.hash ?? ""), listTop());
    main.replaceChildren();
    onPage.keys = [];
  }
  parts.forEach((part, index) => drawPart(index, part));
  Object.assign(onPage, { place, hash: location.hash });
  for (const card of main.querySelectorAll("[data-turn]")) card.ariaCurrent = card.dataset.turn === turn || null;
  if (!isNewPlace && !isNewAddress) return;
  document
    .querySelector("#trail")
    .replaceChildren(...trail.map(([text, href]) => (href ? link(href, text) : h("span", text))));
  document.title = [...trail.map(([text]) => text).reverse(), "arlenvs"].join(" · ");
  scrollFor(turn, isNewPlace);
}

async function refresh(source) {
  const hash = location.hash;
  const { view, query } = currentAddress();
  const status = document.querySelector("#status");
  let follows = true;
  try {
    if (!VIEWS.has(view)) throw new Error(`There is no view “${view}”.`);
    const page = await VIEWS.get(view)(source, query);
    if (hash !== location.hash) return;
    drawPage(page);
    follows = page.follows;
    status.textContent = "";
  } catch (error) {
    if (hash !== location.hash) return;
    // What is on the page is still worth reading while the server is away.
    if (error.isOffline && hash === onPage.hash) status.textContent = "Not connected";
    else drawPage({ trail: [], place: `${hash} failed`, parts: [[notices, [error.message]]] });
  }
  document.body.ariaBusy = "false";
  clearTimeout(onPage.timer);
  if (follows && source.isLive) onPage.timer = setTimeout(() => poll(source), POLL_MILLISECONDS);
}

function poll(source) {
  if (document.hidden) onPage.timer = setTimeout(() => poll(source), POLL_MILLISECONDS);
  else refresh(source);
}

function keepTheme() {
  const root = document.documentElement;
  try {
    root.dataset.theme = localStorage.theme ?? "";
  } catch {
    // A page opened from a file may have no storage.
  }
  document.querySelector("#theme").addEventListener("click", () => {
    const isDark = root.dataset.theme
      ? root.dataset.theme === "dark"
      : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = isDark ? "light" : "dark";
    localStorage.theme = root.dataset.theme;
  });
}

/** `source.ask(name, query)` answers from the server, or from the data inside a report. */
export function start(source) {
  let asked = null;
  history.scrollRestoration = "manual";
  const navigate = () => {
    if (asked !== location.hash) {
      asked = location.hash;
      clearTimeout(onPage.timer);
      document.body.ariaBusy = "true";
      onPage.loading = refresh(source);
    }
    return onPage.loading;
  };
  addEventListener("hashchange", navigate);
  listenToKeys(navigate);
  keepTheme();
  navigate();
}
