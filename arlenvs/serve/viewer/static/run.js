// One run: its figures, and its episodes.
import { FILTER_NAMES, address, episodeAddress, listQuery } from "./address.js";
import { asText, h, set } from "./dom.js";
import { count, dataName, envName, moment, number, percent, plural, runName, share } from "./format.js";
import {
  badge,
  chips,
  empty,
  estimate,
  fold,
  heading,
  intervalBar,
  link,
  notices,
  pager,
  progressBar,
  progressCounts,
  stat,
  table,
  trailTo,
} from "./widgets.js";

function runHeading(name, { policy, protocol, created }, progress) {
  return [
    heading(
      [runName(name), " ", badge(progress.state)],
      h("small", `${policy} · protocol ${protocol} · ${moment(created)}`),
    ),
    progress.state !== "complete" && h("section.card", progressBar(progress), progressCounts(progress)),
  ];
}

function figures(env) {
  const bounded = (name, value, write) =>
    stat(
      name,
      write(value?.mean),
      value && [intervalBar(value), h("small", `${write(value.low)} to ${write(value.high)}`)],
    );
  const rates = (prefix, byK) =>
    Object.entries(byK ?? {})
      .filter(([k]) => k > 1)
      .map(([k, rate]) => stat(`${prefix}@${k}`, percent(rate)));
  const part = ([name, { mean, missing }]) =>
    stat(name, mean === null ? "missing" : number(mean), missing > 0 && h("small", `missing in ${count(missing)}`));
  return h(
    "div.stats",
    bounded("success", env.success, percent),
    bounded("score", env.score, share),
    rates("pass", env.pass_at_k),
    rates("maj", env.maj_at_k),
    stat("reward", number(env.reward)),
    Object.entries(env.rewards ?? {}).map(part),
    stat("turns", number(env.turns)),
    stat("valid format", percent(env.valid_format)),
    stat("valid command", percent(env.valid_command)),
    env.tokens && stat("tokens written", count(env.tokens.completion), h("small", `${count(env.tokens.prompt)} read`)),
  );
}

function breakdown(run, id, tag, values) {
  const row = ([value, { episodes, success, score }]) => {
    const href = address("run", { run, only: id, tag: `${tag}=${value}` });
    return { href, cells: [link(href, value), count(episodes), estimate(success), share(score.mean)] };
  };
  const columns = { Value: "", Episodes: ".number.wide", Success: "", Score: ".number.wide" };
  return fold(`${id} ${tag}`, `By ${tag}`, () => table(columns, Object.entries(values).map(row)));
}

/** Counts of episodes, each of which is a link to those episodes. */
function counted(label, counts, toFilter) {
  const chip = ([name, amount]) => h("a.chip", set({ href: toFilter(name) }), name, " ", h("b", count(amount)));
  return Object.keys(counts).length > 0 && h("div.chips", h("span.label", label), Object.entries(counts).map(chip));
}

function departures(settings) {
  const written = (value) => asText(value ?? "unset");
  const chip = ([name, { run, protocol }]) =>
    h("span.chip", name, " ", h("b", written(run)), ` (protocol: ${written(protocol)})`);
  const all = Object.entries(settings);
  return all.length > 0 && h("div.chips", h("span.label", "departs in"), all.map(chip));
}

function envCard(run, id, summary, manifest) {
  const env = summary.environments[id];
  const about = `${dataName(env)} · ${plural(env.tasks, "task")} × ${summary.samples} · 95% intervals`;
  const settings = () => h("pre", JSON.stringify({ ...manifest, environments: { [id]: manifest.environments[id] } }, null, 2));
  return h(
    "section.card",
    h("h2", envName(id), " ", h("small", about)),
    figures(env),
    counted("failures", env.failures, (cause) => address("run", { run, only: id, cause })),
    counted("stop reasons", env.stop_reasons, (stop) => address("run", { run, only: id, stop })),
    departures(env.departures),
    chips(env.metrics, number),
    env.note && h("small", env.note),
    h(
      "div.folds",
      Object.entries(env.tags).map(([tag, values]) => breakdown(run, id, tag, values)),
      fold(`${id} settings`, "Settings", settings),
    ),
  );
}

/** Several environments get a line each, so that the episodes stay in sight. A click opens one's card. */
function runSummary(run, summary, manifest) {
  const all = Object.entries(summary.environments);
  const line = ([id, env]) => {
    const [cause, amount] = Object.entries(env.failures).sort((one, other) => other[1] - one[1])[0] ?? [];
    const notes = [
      cause && `${cause} ${count(amount)}`,
      Object.keys(env.departures).length > 0 && "departs from the protocol",
      env.stand_in && "built-in data",
    ];
    const title = h("span.brief", h("b", envName(id)), estimate(env.success), h("small", notes.filter(Boolean).join(" · ")));
    return fold(id, title, () => envCard(run, id, summary, manifest));
  };
  const warnings = notices(summary.warnings);
  return [
    warnings.length > 2 ? fold("warnings", h("b.warn", plural(warnings.length, "warning")), () => warnings) : warnings,
    all.length > 1 ? h("section.card.briefs", all.map(line)) : envCard(run, all[0][0], summary, manifest),
  ];
}

function filterForm(query, choices, csv) {
  const apply = (event) => {
    event.preventDefault();
    location.hash = address("run", { run: query.run, ...Object.fromEntries(new FormData(event.currentTarget)) });
    // The keys then move through the episodes, and not through the filter's choices.
    if (event.type === "submit" || event.target.name !== "q") document.activeElement?.blur();
  };
  const choose = (name, label, none, values, write = (value) => value) => {
    const all = [...new Set([...values, query[name] || values[0]])];
    const options = all.map((value) => h("option", set({ value, selected: value === query[name] }), write(value)));
    return h(
      "select",
      set({ name, id: `filter-${name}`, "aria-label": label }),
      h("option", set({ value: "" }), none),
      options,
    );
  };
  const filter = (name, values, least, write) =>
    (values.length >= least || name in query) &&
    choose(name, FILTER_NAMES[name], `Any ${FILTER_NAMES[name]}`, values, write);
  // Text waits for Enter, unless it was cleared: a search reads the whole run.
  const input = (event) => (event.target.name !== "q" || (query.q && !event.target.value)) && apply(event);
  const placeholder = "Search tasks, observations and replies";
  return h(
    "form.controls.filters",
    set({ input, submit: apply }),
    h("input", set({ type: "search", name: "q", id: "search", value: query.q, placeholder, "aria-label": "text" })),
    filter("only", choices.only, 2, envName),
    filter("outcome", ["success", "failure", "error"], 1),
    filter("cause", choices.cause, 1),
    filter("stop", choices.stop, 1),
    filter("tag", choices.tag, 1),
    choose("order", "order", "Oldest first", ["newest"], () => "Newest first"),
    csv && h("a.button", set({ href: csv, download: "episodes.csv" }), "CSV"),
  );
}

function episodeList(query, list, severalEnvs) {
  if (list.emptied_by) {
    const [name, value] = list.emptied_by;
    const without = address("run", { ...query, [name]: null });
    return empty(`The ${FILTER_NAMES[name]} filter “${value}” leaves no episodes. `, link(without, "Remove it"));
  }
  if (!list.total) return empty("No episode has finished yet.");
  const row = (episode) => {
    const href = episodeAddress(query, episode);
    const about = [severalEnvs && `${envName(episode.env)} · `, episode.instruction];
    const task = [link(href, episode.task), h("span.dim", ` #${episode.sample}`), h("small.clipped", about)];
    return {
      href,
      cells: [badge(episode.outcome), task, number(episode.score), number(episode.reward), episode.turns, episode.cause ?? episode.stop],
    };
  };
  const columns = {
    Outcome: "",
    Task: ".grows",
    Score: ".number.wide",
    Reward: ".number.wide",
    Turns: ".number",
    "Cause or stop": ".wide",
  };
  const shown =
    list.total === list.all ? plural(list.all, "episode") : `${count(list.total)} of ${plural(list.all, "episode")}`;
  return [
    h("div.bar", h("span.dim", set({ id: "shown" }), shown, list.note), pager("run", query, list)),
    h("section.card.flush", set({ id: "episodes" }), table(columns, list.rows.map(row))),
  ];
}

export async function runView(source, query) {
  const [{ summary, progress, manifest, choices, trainings }, list] = await Promise.all([
    source.ask("run", { run: query.run }),
    source.ask("episodes", query),
  ]);
  return {
    trail: trailTo(query.run, trainings),
    follows: true,
    place: query.run,
    parts: [
      [runHeading, query.run, manifest, progress],
      [runSummary, query.run, summary, manifest],
      [filterForm, query, choices, source.csv?.(listQuery(query))],
      [episodeList, query, list, choices.only.length > 1],
    ],
  };
}
