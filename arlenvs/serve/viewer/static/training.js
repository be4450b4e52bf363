// A training folder: its test before and after, a small chart for each metric, and the runs below it.
import { address } from "./address.js";
import { h, set, svg } from "./dom.js";
import { count, envName, number, plural, runName } from "./format.js";
import { isBelow, isSetAside, runCards, trainingTable } from "./runs.js";
import { chips, empty, estimate, fold, heading, link, notices, table, trailTo } from "./widgets.js";

const CHART = { width: 300, height: 110, margin: 5 };
const FIRST_GROUPS = ["validation", "train"];

function scaleOf(values, from, to) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const at = (value) => from + (to - from) * (most > least ? (value - least) / (most - least) : 0.5);
  return { least, most, at };
}

function chart({ key, last, lines }, stages) {
  const { width, height, margin } = CHART;
  const all = lines.flatMap((line) => line.points);
  const x = scaleOf(
    all.map(([step]) => step),
    margin,
    width - margin,
  );
  const y = scaleOf(
    all.map(([, value]) => value),
    height - margin,
    margin,
  );
  const drawn = lines.map(({ stage, points: own }) => {
    const placed = own.map(([step, value]) => [x.at(step), y.at(value)]);
    const [cx, cy] = placed.at(-1);
    const line = svg("polyline", set({ points: placed.join(" ") }));
    return svg(`g.series${stages.indexOf(stage) % 3}`, line, svg("circle", set({ cx, cy, r: 2.5 })));
  });
  const reading = h("strong", number(last));
  const pointermove = (event) => {
    const at = (width * event.offsetX) / event.currentTarget.clientWidth;
    const [step, value] = all.reduce((best, point) =>
      Math.abs(x.at(point[0]) - at) < Math.abs(x.at(best[0]) - at) ? point : best,
    );
    reading.textContent = `${number(value)} at ${count(step)}`;
  };
  const pointerleave = () => (reading.textContent = number(last));
  return h(
    "figure.card.chart",
    h("figcaption", h("span", key.slice(key.indexOf("/") + 1)), reading),
    svg(
      "svg",
      set({ viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": key, pointermove, pointerleave }),
      drawn,
    ),
    h(
      "div.bar",
      h("small", `${number(y.least)} to ${number(y.most)}`),
      h("small", `steps ${count(x.least)} to ${count(x.most)}`),
    ),
  );
}

function isFlat({ lines }) {
  const values = lines.flatMap((line) => line.points.map(([, value]) => value));
  return values.length > 2 && values.every((value) => value === values[0]);
}

function curveGroups(curves) {
  const flat = curves.filter(isFlat).map((curve) => [curve.key, curve.last]);
  const stages = [...new Set(curves.flatMap((curve) => curve.lines.map((line) => line.stage)))];
  const groups = new Map(FIRST_GROUPS.map((group) => [group, []]));
  for (const curve of curves.filter((each) => !isFlat(each))) {
    const group = curve.key.includes("/") ? curve.key.split("/")[0] : "other";
    groups.set(group, [...(groups.get(group) ?? []), chart(curve, stages)]);
  }
  return [
    stages.length > 1 &&
      h(
        "div.stages",
        stages.map((stage, n) => h(`span.stage.series${n % 3}`, stage || "no stage")),
      ),
    [...groups].map(([group, charts]) => charts.length > 0 && [h("h2.section", group), h("div.charts", charts)]),
    flat.length > 0 && [h("h2.section", "Unchanged throughout"), chips(Object.fromEntries(flat), number)],
  ];
}

function trainingHeading(name, { step, episodes, stage, warnings }) {
  const about = [stage, step !== null && `step ${count(step)}`, episodes !== null && plural(episodes, "episode")];
  return [heading(runName(name), h("small", about.filter(Boolean).join(" · "))), notices(warnings)];
}

/** The held-out success before and after, from the runs test/WHEN/HOW[/ENVIRONMENT]. */
function testResults(tests, under) {
  const rows = new Map();
  for (const run of tests) {
    const [, when, ...rest] = belowFolder(run.name, under).split("/");
    for (const [id, env] of Object.entries(run.environments)) {
      const label = `${envName(id)} · ${rest.join(" · ")}`;
      rows.set(label, { ...rows.get(label), [when]: link(address("run", { run: run.name }), estimate(env.success)) });
    }
  }
  const row = ([label, { before, after }]) => ({ cells: [label, before ?? "–", after ?? "–"] });
  const columns = { "Test success": "", Before: "", After: "" };
  return rows.size > 0 && h("section.card.flush", set({ id: "tests" }), table(columns, [...rows].map(row)));
}

function otherRuns(runs, under) {
  const [superseded, current] = [true, false].map((is) => runs.filter((run) => isSetAside(belowFolder(run.name, under)) === is));
  const title = `${plural(superseded.length, "superseded evaluation")}, from before it was resumed or extended`;
  return [
    current.length > 0 && [h("h2.section", "Runs"), runCards(current, under)],
    superseded.length > 0 && fold("superseded", title, () => runCards(superseded, under)),
  ];
}

const belowFolder = (name, folder) => (folder === "." ? name : name.slice(folder.length + 1));

export async function trainingView(source, query) {
  const { curves, trainings: above, folder: run, ...latest } = await source.ask("training", { run: query.run });
  const { runs, trainings } = await source.ask("runs", { under: run });
  const stages = trainings.filter((other) => isBelow(other.name, run) && !isSetAside(belowFolder(other.name, run)));
  const own = runs.filter(({ name }) => isBelow(name, run) && !stages.some((stage) => isBelow(name, stage.name)));
  own.sort((one, other) => other.name.localeCompare(one.name, "en", { numeric: true }));
  const isTest = (other) => !other.problem && /^test\/(before|after)\//.test(belowFolder(other.name, run));
  return {
    trail: trailTo(query.run, above),
    follows: true,
    parts: [
      [trainingHeading, query.run, latest],
      [testResults, own.filter(isTest), run],
      [trainingTable, stages, "Earlier stage"],
      curves.length ? [curveGroups, curves] : [empty, "No step has finished yet."],
      [otherRuns, own.filter((other) => !isTest(other)), run],
    ],
  };
}
