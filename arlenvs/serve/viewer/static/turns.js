// The turns of an episode.
import { h, set } from "./dom.js";
import { count, duration, number, signed } from "./format.js";
import { picture, promptMessage, replyMessages } from "./messages.js";
import { badge, chips, fold, link, notices, stat } from "./widgets.js";

const ROLES = { outcome: "replaces the reward", return: "joins the return", turn: "stays on its turn" };

const block = (label, content) => h("div.block", h("span.label", label), content);

function exactPrompt(episode, index) {
  const messages = episode.turns.slice(episode.appends ? 0 : index, index + 1).flatMap((turn) => turn.messages);
  // A turn has tools of its own only where they changed.
  const offered = episode.turns.slice(0, index + 1).findLast((turn) => turn.tools)?.tools ?? episode.tools;
  const tools = offered && promptMessage({ role: "tools", content: JSON.stringify(offered) });
  return [messages.map(promptMessage), tools];
}

// In an environment that is made of tools, calls are answered by a JSON array with a text for each.
function resultsIn(episode, text) {
  try {
    const results = "tools" in episode.info && JSON.parse(text);
    return Array.isArray(results) && results.every((result) => typeof result === "string") ? results : [];
  } catch {
    return [];
  }
}

function observed(label, episode, { observation: text, picture: src }) {
  const results = resultsIn(episode, text).map((result, at) => block(`Result ${at + 1}`, h("pre.result", result)));
  if (results.length > 0) return h("div.results", results);
  return block(label, h(src ? "div.observed.pictured" : "div.observed", src && picture(src), h("pre", text)));
}

function rewardChip(name, value) {
  const tone = value > 0 ? ".good" : value < 0 ? ".bad" : "";
  return h("span.chip", name, " ", value === null ? h("b.warn", "missing") : h(`b${tone}`, signed(value)));
}

function turnFlags(turn) {
  return [
    turn.player === "mistake" && badge("mistake", "warn"),
    !turn.format_valid && badge("invalid format", "bad"),
    turn.format_valid && !turn.valid && badge("invalid command", "bad"),
    turn.reply.finish_reason === "length" && badge("cut short", "warn"),
  ];
}

function replied(turn) {
  // The usual reply is its command in a tag, and showing both would only repeat it.
  const isBare = [turn.command, `<action>${turn.command}</action>`].includes(turn.answer);
  return h(
    "div.replied",
    turn.reasoning !== "" && block("Reasoning", h("p.reasoning", turn.reasoning)),
    !isBare && turn.answer !== "" && block("Reply", h("pre", turn.answer)),
    block("Command", turn.command ? h("pre.command", turn.command) : h("span.dim", "none")),
  );
}

export function turnCard(episode, index, href, ...flags) {
  const turn = episode.turns[index];
  const { usage } = turn.reply;
  const isFatal = index === episode.fatal_turn;
  const isAgents = Boolean(episode.agent); // its model's calls have cards of their own
  const about = [turn.player, !isAgents && duration(turn.policy_seconds), usage && `${count(usage.completion_tokens)} tokens`];
  return h(
    isFatal ? "article.card.turn.fatal" : "article.card.turn",
    set({ "data-turn": index + 1 }),
    h(
      "header",
      h("h2", link(href, `Turn ${index + 1}`)),
      isFatal && badge("fatal: no win after this turn", "bad"),
      turnFlags(turn),
      flags,
      h("small", about.filter(Boolean).join(" · ")),
      h(
        "span.chips",
        rewardChip("reward", turn.reward),
        Object.entries(turn.parts).map((part) => rewardChip(...part)),
      ),
    ),
    h("div.exchange", observed("Observation", episode, turn), replied(turn)),
    !isAgents &&
      h(
        "div.folds",
        fold("prompt", "Exact prompt", () => exactPrompt(episode, index)),
        fold("reply", "Exact reply", () => replyMessages(turn.reply)),
      ),
  );
}

export function endCard(episode) {
  const submitted = episode.info.submitted != null && block("Submitted", h("pre.command", episode.info.submitted));
  return h(
    "article.card.turn",
    h("header", h("h2", "End"), badge(episode.row.outcome), h("small", episode.stop_reason)),
    h("div.exchange", observed("Last observation", episode, episode), submitted),
  );
}

export function outcomeCard(episode, title, toTurn) {
  const { row, branch, fatal_turn: fatal, wasted_turns: wasted } = episode;
  const part = ({ name, role, total }) =>
    stat(name, total === null ? "missing" : number(total), h("small", ROLES[role]));
  return h(
    "section.card",
    title && h("h2", title),
    episode.info.instruction && h("p.instruction", episode.info.instruction),
    h(
      "div.stats",
      stat("result", badge(row.outcome), h("small", row.stop)),
      row.cause && stat("cause", row.cause),
      fatal !== null && stat("fatal turn", link(toTurn(fatal), fatal + 1)),
      stat("score", number(row.score)),
      stat("turns", row.turns, wasted !== null && h("small", `${count(wasted)} wasted`)),
      stat("reward", number(row.reward), h("small", "environment")),
      episode.rewards.map(part),
      episode.rewards.length > 0 && stat("return", episode.return === null ? "missing" : number(episode.return)),
    ),
    chips(row.tags),
    chips(episode.info.metrics ?? {}, number),
    branch && h("p.dim", `A branch: it leaves the recorded sample ${branch.sample} at turn ${branch.turn + 1}.`),
    notices([episode.error, episode.no_pictures].filter(Boolean)),
  );
}
