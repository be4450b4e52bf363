// An agent's model calls, as the branches that they make.
import { h, set } from "./dom.js";
import { count, duration } from "./format.js";
import { promptMessage, replyMessages } from "./messages.js";
import { badge, fold } from "./widgets.js";

const LANES = 4; // branches are set apart by so many depths

// A call goes on in its parent's branch, unless an earlier call has done so.
function placesOf(calls) {
  const places = [];
  const continued = new Set();
  let branches = 0;
  for (const { parent } of calls) {
    const goesOn = parent !== null && !continued.has(parent);
    places.push({ branch: goesOn ? places[parent].branch : ++branches, begins: !goesOn });
    continued.add(parent);
  }
  return places;
}

// The reverse of how a record stores a prompt: the start of an earlier one, and then what is new.
function promptOf(calls, index) {
  const { kept, messages } = calls[index];
  if (!kept) return messages;
  const [base, start, whole, chars] = kept;
  const earlier = promptOf(calls, base).slice(start);
  const rest = messages.slice(start);
  if (chars > 0) rest[0] = { ...rest[0], content: [...earlier[whole].content].slice(0, chars).join("") + rest[0].content };
  return [...messages.slice(0, start), ...earlier.slice(0, whole), ...rest];
}

function origin({ parent }, { branch, begins }) {
  if (!begins) return `after call ${parent + 1}`;
  return parent === null ? (branch > 1 ? "a new history" : "the first history") : `leaves call ${parent + 1}`;
}

function callCard(calls, index, place) {
  const call = calls[index];
  const { reply } = call;
  const tools = typeof call.tools === "number" ? calls[call.tools].tools : call.tools;
  const about = [origin(call, place), duration(call.seconds), reply.usage && `${count(reply.usage.completion_tokens)} tokens`];
  const exactPrompt = () => [
    promptOf(calls, index).map(promptMessage),
    tools && promptMessage({ role: "tools", content: JSON.stringify(tools) }),
  ];
  return h(
    `article.card.call.lane-${(place.branch - 1) % LANES}`,
    set({ "data-branch": place.branch }),
    h(
      "header",
      h("h3", `Call ${index + 1}`),
      badge(`branch ${place.branch}`),
      reply.finish_reason === "length" && badge("cut short", "warn"),
      h("small", about.filter(Boolean).join(" · ")),
    ),
    replyMessages(reply),
    h("div.folds", fold("prompt", "Exact prompt", exactPrompt)),
  );
}

// The cards of the calls that came before each turn, and last of those that came after all turns.
export function callCards({ model_calls: calls = [], turns }) {
  const cards = Array.from({ length: turns.length + 1 }, () => []);
  placesOf(calls).forEach((place, index) => cards[calls[index].turn]?.push(callCard(calls, index, place)));
  return cards;
}
