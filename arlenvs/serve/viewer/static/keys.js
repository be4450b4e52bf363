// The keyboard. Each key does what a link or a field on the page does.

const follow = (selector) => () => [...document.querySelectorAll(selector)].at(-1)?.click();

function togglePrompts() {
  const prompts = [...document.querySelectorAll("[data-fold=prompt]")];
  const open = !prompts.every((prompt) => prompt.open);
  for (const prompt of prompts) prompt.open = open;
}

const KEYS = new Map([
  ["ArrowLeft", follow("a[rel=prev]")],
  ["k", follow("a[rel=prev]")],
  ["ArrowRight", follow("a[rel=next]")],
  ["j", follow("a[rel=next]")],
  ["u", follow("#top a")],
  ["o", () => document.querySelector(":is(#episodes, #tasks) tr.opens a")?.click()],
  ["p", togglePrompts],
  ["/", () => document.querySelector("#search")?.focus()],
]);

/** `settled` resolves once the page shows its address, so that quick presses each take a step. */
export function listenToKeys(settled) {
  let queue = Promise.resolve();
  addEventListener("keydown", (event) => {
    const action = KEYS.get(event.key);
    if (!action || event.altKey || event.ctrlKey || event.metaKey || event.target.closest("input")) return;
    event.preventDefault();
    // A held key must not go on stepping after it is let go.
    if (event.repeat && document.body.ariaBusy === "true") return;
    queue = queue.then(settled).then(action);
  });
}
