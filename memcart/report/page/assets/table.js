// The selected pairs, a page at a time.
import { lastTurn } from "./card.js";
import { brief, byId, latestOnly, make, score, sentence, unfold, whole } from "./dom.js";

const PAGE_ROWS = 12;
const LABELS = { line: "Line", source: "Source", target: "Target" };
const SHORT = { cm_se: "Error" };
const USUAL = ["cm", "cm_se", "tm", "gs", "suspect"];
const collator = new Intl.Collator();
const isText = (key) => key === "source" || key === "target";

export class Table {
  #order = { key: "cm", isDescending: true };
  #page = 0;

  /** `listeners` has `hover` and `pick`, which get a row or -1. `pick` resolves to its card. */
  constructor(listeners) {
    this.listeners = listeners;
    byId("previous").onclick = () => this.#turnTo(this.#page - 1);
    byId("next").onclick = () => this.#turnTo(this.#page + 1);
  }

  /** A measure that colours the map gets a column too. */
  show(selection, coloured) {
    const { map } = selection;
    const keys = new Set([...USUAL, ...(coloured.categories ? [] : [coloured.key])]);
    this.selection = selection;
    this.measures = [...keys].map((key) => map.measure(key)).filter(Boolean);
    if (!(this.#order.key in LABELS || keys.has(this.#order.key))) this.#order.key = "cm";
    this.#showHead();
    return this.#turnTo(0);
  }

  #showHead() {
    const labels = [
      ...Object.entries(LABELS).filter(([key]) => this.selection.map.hasText || !isText(key)),
      ...this.measures.map((m) => [m.key, SHORT[m.key] ?? m.label]),
    ];
    const cells = labels.map(([key, label]) => {
      const onclick = () => {
        const isFlip = this.#order.key === key;
        this.#order = { key, isDescending: isFlip ? !this.#order.isDescending : !(key in LABELS) };
        markOrder();
        this.#turnTo(0);
      };
      const button = make("button", { type: "button", onclick }, label);
      return make("th", { scope: "col", className: isText(key) ? "" : "number" }, button);
    });
    const markOrder = () => {
      const direction = this.#order.isDescending ? "descending" : "ascending";
      for (const [place, cell] of cells.entries()) {
        cell.ariaSort = labels[place][0] === this.#order.key ? direction : null;
      }
    };
    markOrder();
    byId("pairs").tHead.replaceChildren(make("tr", {}, cells));
  }

  #turnTo = latestOnly(async (isStale, page) => {
    const { selection, measures } = this;
    const [start, total] = [page * PAGE_ROWS, selection.rows.length];
    const end = Math.min(total, start + PAGE_ROWS);
    const rows = (await firstRows(selection, this.#order, end)).slice(start);
    const texts = await Promise.all(rows.map((row) => selection.map.text(row)));
    const columns = await Promise.all(measures.map(({ key }) => selection.map.values(key)));
    if (isStale()) return;
    this.#page = page;
    byId("pairs").tBodies[0].replaceChildren(
      ...rows.map((row, n) => this.#row(row, texts[n], columns)),
    );
    byId("page").textContent = total
      ? `${whole(start + 1)} to ${whole(end)} of ${whole(total)}`
      : "No pair fits the selection.";
    const [previous, next, focused] = [byId("previous"), byId("next"), document.activeElement];
    previous.disabled = start === 0;
    next.disabled = end === total;
    // A disabled button would leave the keyboard with nothing in focus.
    if (focused === next && next.disabled) previous.focus();
    if (focused === previous && previous.disabled) next.focus();
  });

  #row(row, { source, target }, columns) {
    const { map, pattern } = this.selection;
    const texts = map.hasText ? [lastTurn(source, pattern), target] : [];
    const line = make(
      "button",
      { type: "button", ariaLabel: `Show line ${map.lines[row]}` },
      String(map.lines[row]),
    );
    const figure = (value, { group }) =>
      (group === "Scores" || Number.isNaN(value) ? score : brief)(value);
    const detail = async () =>
      make(
        "tr",
        {},
        make("td", { colSpan: 1 + texts.length + columns.length }, await this.listeners.pick(row)),
      );
    return make(
      "tr",
      {
        onclick: ({ currentTarget }) => unfold(currentTarget, detail()),
        onpointerenter: () => this.listeners.hover(row),
        onpointerleave: () => this.listeners.hover(-1),
      },
      make("td", { className: "number" }, line),
      texts.map((text) => sentence("td", "", make("div", {}, highlighted(text, pattern)))),
      columns.map((values, n) =>
        make("td", { className: "number" }, figure(values[row], this.measures[n])),
      ),
    );
  }
}

function highlighted(text, pattern) {
  return pattern
    ? text.split(pattern).map((part, n) => (n % 2 ? make("mark", {}, part) : part))
    : text;
}

/** The first `count` in that order, without sorting the rest. Missing values come last. */
async function firstRows({ map, rows }, { key, isDescending }, count) {
  const sign = isDescending ? -1 : 1;
  let compare;
  if (isText(key)) {
    const texts = new Array(map.rows);
    await map.eachText(rows, (row, text) => {
      texts[row] = text[key];
    });
    compare = (a, b) => sign * collator.compare(texts[a], texts[b]) || a - b;
  } else {
    const values = key === "line" ? map.lines : await map.values(key);
    compare = (a, b) =>
      sign * (values[a] - values[b]) || Number.isNaN(values[a]) - Number.isNaN(values[b]) || a - b;
  }
  const order = rows.slice();
  if (count < order.length) d3.quickselect(order, count, 0, order.length - 1, compare);
  return Array.from(order.subarray(0, count)).sort(compare);
}
