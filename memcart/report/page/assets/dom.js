// Building elements. A string is always text, never markup.

export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

/** Corpus text, which runs in the direction of its own script. */
export function sentence(tag, className, ...children) {
  return make(tag, { className: `text ${className}`, dir: "auto" }, ...children);
}

export function definitions(entries, className = "") {
  const group = ([term, value]) => make("div", {}, make("dt", {}, term), sentence("dd", "", value));
  return make("dl", { className }, entries.map(group));
}

export const whole = d3.format(",");
export const score = (value) => (Number.isFinite(value) ? d3.format(".2f")(value) : "–");
/** A year gets no comma. */
export function brief(value) {
  const size = Math.abs(value);
  return d3.format(size < 1000 ? ".3~r" : size < 10_000 ? ".1~f" : ",.0f")(value);
}
export const pairs = (count) => `${whole(count)} ${count === 1 ? "pair" : "pairs"}`;

/** Shows what `content` resolves to after `item`, in place of any other; or hides it again. */
export async function unfold(item, content) {
  const wasOpen = item.nextElementSibling?.classList.contains("unfolded");
  const element = await content;
  for (const other of item.parentNode?.querySelectorAll(".unfolded") ?? []) other.remove();
  element.classList.add("unfolded");
  if (!wasOpen) item.after(element);
}

/** For work that a later call makes pointless: `isStale` tells it so after each wait. */
export function latestOnly(work) {
  let calls = 0;
  return (...given) => {
    const call = ++calls;
    return work(() => call !== calls, ...given);
  };
}
