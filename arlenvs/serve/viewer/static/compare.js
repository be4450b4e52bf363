// Two runs: the tasks on which they differ, and one such task side by side.
import { address, episodeAddress } from "./address.js";
import { asText, h, set } from "./dom.js";
import { count, envName, number, plural, points, runName, signed } from "./format.js";
import { endCard, outcomeCard, turnCard } from "./turns.js";
import {
  badge,
  chips,
  empty,
  heading,
  intervalBar,
  link,
  notices,
  pageOf,
  pager,
  placeText,
  stat,
  stepper,
  table,
} from "./widgets.js";

const sideMark = (index) => badge("AB"[index], "ab"[index]);
const pairAddress = ({ a, b, only }, task) => task && address("pair", { a, b, only, env: task.env, task: task.task });

function pairedCard([id, env]) {
  const gap = (name, value, write, unit) =>
    stat(
      name,
      write(value.mean) + unit,
      intervalBar(value, -1),
      h("small", `${write(value.low)} to ${write(value.high)}`),
    );
  return h(
    "section.card",
    h("h2", envName(id), " ", h("small", `B minus A, on ${plural(env.tasks, "shared task")} · 95% intervals`)),
    h("div.stats.broad", gap("success", env.success, points, " points"), gap("score", env.score, signed, "")),
    chips(env.settings, (values) => values.map((value) => asText(value ?? "unset")).join(" → ")),
  );
}

function sideResult({ success, score, samples }) {
  const text = samples === 1 ? (success ? "success" : "failure") : `${Math.round(success * samples)} of ${samples}`;
  return [badge(text, success === 1 ? "good" : success ? "warn" : "bad"), h("small", `score ${number(score)}`)];
}

function environmentPicker({ a, b, only }, ids) {
  const input = (event) => (location.hash = address("compare", { a, b, only: event.target.value }));
  const option = (value) => h("option", set({ value, selected: value === only }), envName(value));
  const options = [h("option", set({ value: "" }), "Any environment"), ids.map(option)];
  return ids.length > 1 && h("select", set({ input, "aria-label": "environment" }), options);
}

function comparison(query, found) {
  const ids = Object.keys(found.environments);
  const side = (name, index) => [
    sideMark(index),
    " ",
    link(address("run", { run: name }), runName(name)),
    " ",
    h("small", found.policies[index]),
  ];
  const row = (task) => {
    const href = pairAddress(query, task);
    return {
      href,
      cells: [[link(href, task.task), h("small.clipped", `${envName(task.env)} · `, task.instruction)], ...task.sides.map(sideResult)],
    };
  };
  const [first, second] = found.ahead;
  const tally = `A is ahead on ${plural(first, "task")}, and B on ${count(second)}.`;
  return [
    heading([side(query.a, 0), h("span.dim", " against "), side(query.b, 1)]),
    notices(found.warnings),
    Object.entries(found.environments).map(pairedCard),
    first + second
      ? [
          h("div.bar", h("span.dim", tally, found.note), environmentPicker(query, ids), pager("compare", query, found)),
          found.total
            ? h("section.card.flush", set({ id: "tasks" }), table({ Task: ".grows", A: "", B: "" }, found.rows.map(row)))
            : empty("The runs differ on no shared task of this environment."),
        ]
      : empty(ids.length ? "The runs differ on no shared task." : "The runs share no task, so they cannot be compared."),
  ];
}

function sideBySide(query, pair, episodes) {
  const runs = [query.a, query.b];
  const hrefs = episodes.map((episode, side) => episodeAddress({ run: runs[side] }, episode.row));
  const toTurn = (side, index) => `${hrefs[side]}&turn=${index + 1}`;
  const length = Math.max(...episodes.map((episode) => episode.turns.length));
  const indices = Array.from({ length: length + 1 }, (_, index) => index);
  const parting = indices.find((index) => episodes[0].turns[index]?.command !== episodes[1].turns[index]?.command);
  const cell = (episode, side, index) => {
    if (index > episode.turns.length) return h("div.gap");
    const flag = index === parting && badge("first difference", "live");
    const card = episode.turns[index]
      ? turnCard(episode, index, toTurn(side, index), flag)
      : endCard(episode);
    card.firstChild.prepend(sideMark(side));
    return card;
  };
  const title = (episode, side) => [
    sideMark(side),
    " ",
    link(hrefs[side], runName(runs[side])),
    " ",
    h("small", `sample ${episode.sample}`),
  ];
  return [
    heading([pair.task.task, " ", h("small", envName(pair.task.env))], stepper(pairAddress(query, pair.previous), placeText(pair), pairAddress(query, pair.next))),
    h(
      "div.sides",
      episodes.map((episode, side) => outcomeCard(episode, title(episode, side), (index) => toTurn(side, index))),
      indices.map((index) => episodes.map((episode, side) => cell(episode, side, index))),
    ),
  ];
}

export async function compareView(source, query) {
  return { trail: [["Compare"]], follows: true, parts: [[comparison, query, await source.ask("compare", query)]] };
}

export async function pairView(source, query) {
  const { a, b, only, env, task } = query;
  const pair = await source.ask("pair", query);
  const answers = await Promise.all(
    [a, b].map((run, side) => source.ask("episode", { run, env, task, sample: pair.task.sides[side].sample })),
  );
  return {
    trail: [["Compare", address("compare", { a, b, only, page: pageOf(pair.place) })], [task]],
    parts: [[sideBySide, query, pair, answers.map((answer) => answer.episode)]],
  };
}
