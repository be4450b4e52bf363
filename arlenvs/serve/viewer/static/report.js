// The page's start in a report: the server's answers, from the data that the page holds.
import { start } from "./app.js";
import { count } from "./format.js";
import { PAGE_ROWS } from "./widgets.js";

const held = JSON.parse(document.querySelector("#data").textContent);

const searchedTexts = (episode) => [
  episode.task_id,
  episode.info.instruction,
  episode.observation,
  episode.error,
  ...episode.turns.flatMap((turn) => [turn.observation, turn.command, turn.reply.text, turn.reply.reasoning]),
];

const TESTS = {
  only: ({ row }, value) => row.env === value,
  outcome: ({ row }, value) => row.outcome === value,
  cause: ({ row }, value) => row.cause === value,
  stop: ({ row }, value) => row.stop === value,
  tag: ({ row }, value) => Object.entries(row.tags).some((pair) => pair.join("=") === value),
  q: (episode, value) => searchedTexts(episode).some((text) => text?.toLowerCase?.().includes(value.toLowerCase())),
};

function needed(value, what) {
  if (!value) throw new Error(`This report does not hold that ${what}.`);
  return value;
}

const heldRun = (name) => needed(Object.hasOwn(held.runs, name) && held.runs[name], "run");
const heldDifference = ({ a, b }) => needed(held.differences[b]?.first === a && held.differences[b], "comparison");

const ofOneEnv = (tasks, { only }) => tasks.filter((task) => !only || task.env === only);

function selected(query) {
  let [episodes, emptied] = [heldRun(query.run).episodes, null];
  for (const [name, test] of Object.entries(TESTS)) {
    if (!query[name] || !episodes.length) continue;
    episodes = episodes.filter((episode) => test(episode, query[name]));
    if (!episodes.length) emptied = [name, query[name]];
  }
  const rows = episodes.map((episode) => episode.row);
  return { rows: query.order === "newest" ? rows.reverse() : rows, emptied };
}

function paged(rows, query) {
  const pages = Math.max(Math.ceil(rows.length / PAGE_ROWS), 1);
  const page = Math.min(Math.max(parseInt(query.page) || 1, 1), pages);
  return { rows: rows.slice((page - 1) * PAGE_ROWS, page * PAGE_ROWS), page, pages, total: rows.length };
}

function neighbours(rows, row) {
  const place = rows.indexOf(row);
  return place < 0 ? { place: null } : { previous: rows[place - 1], next: rows[place + 1], place, total: rows.length };
}

const ANSWERS = {
  runs() {
    const runs = Object.entries(held.runs).map(([name, run]) => ({ name, ...run.card, progress: run.progress }));
    const firsts = Object.values(held.differences)
      .slice(0, 1)
      .map((difference) => difference.first);
    return { folder: "Report", runs, trainings: [], firsts };
  },
  run: (query) => heldRun(query.run),
  episodes(query) {
    const [{ rows, emptied }, { episodes, all }] = [selected(query), heldRun(query.run)];
    const note =
      episodes.length < all && `. This report holds a sample of the run's ${count(all)}; the figures cover all.`;
    return { ...paged(rows, query), all: episodes.length, emptied_by: emptied, note };
  },
  episode(query) {
    const isIt = ({ row }) =>
      row.env === query.env && row.task === query.task && row.sample === Number(query.sample ?? 0);
    const episode = needed(heldRun(query.run).episodes.find(isIt), "episode");
    return { episode, ...neighbours(selected(query).rows, episode.row) };
  },
  compare(query) {
    const { tasks, ...found } = heldDifference(query);
    const note = tasks.length < found.ahead[0] + found.ahead[1] && ` This report holds ${count(tasks.length)} of them.`;
    return { ...found, ...paged(ofOneEnv(tasks, query), query), note };
  },
  pair(query) {
    const tasks = ofOneEnv(heldDifference(query).tasks, query);
    const task = needed(
      tasks.find((other) => other.env === query.env && other.task === query.task),
      "task",
    );
    return { task, ...neighbours(tasks, task) };
  },
};

start({ ask: async (name, query) => needed(ANSWERS[name], "view")(query) });
