// The list of runs and trainings.
import { address } from "./address.js";
import { h, set } from "./dom.js";
import { count, dataName, envName, moment, number, plural, runAbout, runName, share } from "./format.js";
import { badge, empty, estimate, heading, link, progressBar, progressCounts, table } from "./widgets.js";

function environmentLine([id, env]) {
  return h(
    "div.line",
    h("div", envName(id), h("small", dataName(env))),
    estimate(env.success),
    h(
      "div.figures",
      h("span", h("small", "score "), share(env.score?.mean)),
      h("span", h("small", "turns "), number(env.turns)),
    ),
  );
}

const linkMark = (folder) => folder.link_to && h("small", ` → ${folder.link_to}`);

function runCard(run, under) {
  if (run.problem) return h("article.card.run", h("h2", runName(run.name)), h("p.notice", run.problem));
  const { progress } = run;
  const name = under && under !== "." ? run.name.slice(under.length + 1) : runName(run.name);
  return h(
    "article.card.run",
    h(
      "div",
      h("h2", link(address("run", { run: run.name }), name), linkMark(run), " ", badge(progress.state)),
      h("small", `${runAbout(run)} · ${plural(progress.finished, "episode")} · ${moment(run.created)}`),
      progress.state !== "complete" && [progressBar(progress), progressCounts(progress)],
    ),
    h("div.lines", Object.entries(run.environments).map(environmentLine)),
  );
}

/** `under` is a folder whose name the cards need not repeat. */
export const runCards = (runs, under) => h("div.cards", runs.map((run) => runCard(run, under)));

// What the user chose outlasts the form, which is drawn again whenever a run appears.
const picked = {};

function comparePicker(labels, firsts) {
  const names = [...labels.keys()];
  if (names.length < 2) return null;
  const choose = (name, options, usual) => {
    const chosen = options.includes(picked[name]) ? picked[name] : usual;
    return h(
      "select",
      set({ name, id: `pick-${name}`, "aria-label": `Run ${name.toUpperCase()}` }),
      options.map((value) => h("option", set({ value, selected: value === chosen }), labels.get(value))),
    );
  };
  const input = (event) => Object.assign(picked, Object.fromEntries(new FormData(event.currentTarget)));
  const submit = (event) => {
    event.preventDefault();
    location.hash = address("compare", Object.fromEntries(new FormData(event.target)));
  };
  const seconds = firsts ? names.filter((name) => !firsts.includes(name)) : names;
  return h(
    "form.controls.picker",
    set({ input, submit }),
    choose("a", firsts ?? names, names[1]),
    choose("b", seconds, names[0]),
    h("button", "Compare"),
  );
}

export function trainingTable(trainings, title = "Training") {
  const row = ({ name, problem, stage, step, episodes, ...more }) => {
    const href = address("training", { run: name });
    return { href, cells: [[link(href, runName(name)), linkMark(more)], problem ?? stage, count(step), count(episodes)] };
  };
  const columns = { [title]: "", Stage: "", Step: ".number", Episodes: ".number" };
  return trainings.length > 0 && h("section.card.flush", table(columns, trainings.map(row)));
}

export const isBelow = (name, folder) => name !== folder && (folder === "." || name.startsWith(`${folder}/`));

/** A training moves an evaluation there once a resumed or longer run has superseded it. */
export const isSetAside = (name) => name.split("/").includes("set-aside");

export async function runsView(source) {
  const { folder, runs, trainings, firsts } = await source.ask("runs", {});
  // A training's stages and its many evaluations are listed on its own page.
  const isInner = (folder) => trainings.some((training) => isBelow(folder.name, training.name));
  const shown = runs.filter((run) => !isInner(run));
  shown.sort((one, other) => (other.created ?? "").localeCompare(one.created ?? ""));
  const comparable = [...shown, ...runs.filter(isInner)].filter((run) => !run.problem && !isSetAside(run.name));
  const labels = comparable.map((run) => [run.name, `${runName(run.name)} · ${runAbout(run)}`]);
  return {
    trail: [],
    follows: true,
    parts: [
      [(title, pairs, ...more) => heading(title, comparePicker(new Map(pairs), ...more)), folder, labels, firsts],
      [trainingTable, trainings.filter((training) => !isInner(training))],
      runs.length || trainings.length
        ? [runCards, shown]
        : [empty, "No runs here yet. One appears as soon as it starts."],
    ],
  };
}
