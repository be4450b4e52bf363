// Chat messages, exactly as a model saw or wrote them.
import { h, set } from "./dom.js";

export const picture = (src) => h("img", set({ src, alt: "The state, as a picture" }));
const toolCall = ({ name, arguments: given }) => h("pre", name, "(", given, ")");

function contentPart(part) {
  if (!part.image_url) return h("pre", part.text ?? part);
  return part.picture
    ? picture(part.picture)
    : h("p.dim", "A picture that is not in the run folder: ", part.image_url.url);
}

export function promptMessage({ role, content, tool_calls: calls }) {
  const parts = Array.isArray(content) ? content.map(contentPart) : (content || !calls) && h("pre", content);
  return h(
    "div.message",
    h("span.label", role),
    parts,
    calls?.map((call) => toolCall(call.function ?? call)),
  );
}

export function replyMessages({ text, reasoning, tool_calls: calls }) {
  return [
    reasoning && promptMessage({ role: "reasoning", content: reasoning }),
    promptMessage({ role: "assistant", content: text, tool_calls: calls }),
  ];
}
