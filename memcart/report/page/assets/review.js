// Stepping through the suspects, marking pairs to keep or to drop, and exporting those decisions.
import { byId, latestOnly, make, score, sentence, whole } from "./dom.js";
import { save } from "./export.js";

const REVIEW_KEYS = { k: "keep", d: "drop", ArrowLeft: "back", ArrowRight: "skip" };

/** One map's decisions by line. They outlast a reload where the browser lets the page store them. */
class Decisions extends Map {
  constructor(signature) {
    super();
    this.key = `memcart decisions ${signature.replace(/\|(models|version):[^|]*/g, "")}`;
    try {
      for (const [line, decision] of JSON.parse(localStorage[this.key] ?? "[]"))
        this.set(line, decision);
    } catch {
      // A sandboxed page has no storage.
    }
  }

  /** Making the same decision again takes it back. */
  toggle(line, decision) {
    if (this.get(line) === decision) this.delete(line);
    else this.set(line, decision);
    try {
      localStorage[this.key] = JSON.stringify([...this]);
    } catch {
      // The decisions then last as long as the page.
    }
  }
}

export class Review {
  #byMap = new Map();
  /** The rows that are likelier bad than good, with the worst first. */
  #queue = [];
  /** The place in the queue, which is past its end after the last suspect. */
  #place = 0;
  /** The pair on show. It is not in the queue if the reader has picked it elsewhere. */
  #row = -1;

  constructor() {
    for (const decision of ["keep", "drop"])
      byId(`review-${decision}`).onclick = () => this.#decide(decision);
    byId("review-back").onclick = () => this.#step(-1);
    byId("review-skip").onclick = () => this.#step(1);
    byId("export-decisions").onclick = () => this.#export();
    byId("review").addEventListener("keydown", (event) => {
      const action = REVIEW_KEYS[event.key] ?? REVIEW_KEYS[event.key.toLowerCase()];
      if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      byId(`review-${action}`).click();
    });
  }

  async open(map) {
    byId("review").hidden = !map.hasText;
    const suspect = await map.values("suspect");
    if (!this.#byMap.has(map)) this.#byMap.set(map, new Decisions(map.summary.signature));
    Object.assign(this, { map, suspect, decisions: this.#byMap.get(map) });
    const rows = d3.range(map.rows).filter((row) => suspect[row] > 0);
    this.#queue = d3.sort(rows, (row) => -suspect[row]);
    const first = this.#queue.findIndex((row) => !this.decisions.has(map.lines[row]));
    this.#place = first < 0 ? this.#queue.length : first;
    await this.show(this.#queue[this.#place] ?? -1);
  }

  show = latestOnly(async (isStale, row) => {
    this.#row = row;
    if (this.#queue.includes(row)) this.#place = this.#queue.indexOf(row);
    const content = row < 0 ? [this.#describeEnd()] : await this.#describe(row);
    if (isStale()) return;
    byId("review-pair").replaceChildren(...content);
    this.#showControls();
  });

  get #isInQueue() {
    return this.#row === (this.#queue[this.#place] ?? -1);
  }

  /** From a pair outside the queue, either step returns to the reader's place in it. */
  #step(by) {
    if (this.#isInQueue) this.#place = Math.max(0, Math.min(this.#queue.length, this.#place + by));
    this.show(this.#queue[this.#place] ?? -1);
  }

  #decide(decision) {
    if (this.#row < 0) return;
    const line = this.map.lines[this.#row];
    this.decisions.toggle(line, decision);
    if (this.#isInQueue && this.decisions.has(line)) this.#step(1);
    else this.#showControls();
  }

  async #describe(row) {
    const { source, target, reason } = await this.map.text(row);
    const place = `Suspect ${whole(this.#place + 1)} of ${whole(this.#queue.length)}`;
    const facts = `line ${whole(this.map.lines[row])}, score ${score(this.suspect[row])}`;
    return [
      make(
        "p",
        { className: "aside" },
        `${this.#isInQueue ? place : "The chosen pair"}: ${facts} `,
        reason && make("span", { className: "reason" }, reason),
      ),
      sentence("p", "source", source),
      sentence("p", "target", target),
    ];
  }

  #describeEnd() {
    const count = this.#queue.length;
    const unseen = d3.sum(Object.values(this.map.summary.suspects ?? {})) - count;
    const rest = unseen > 0 ? ` The map has ${whole(unseen)} more than this page holds.` : "";
    const end = count ? "That was the last suspect." : "No suspect pair was found.";
    const advice = " You can mark any other pair after clicking it on the map or in the table.";
    return make("p", { className: "aside" }, this.map.outdated ?? end + rest, advice);
  }

  #showControls() {
    const hadFocus = byId("review").contains(document.activeElement);
    const marked = this.decisions.get(this.map.lines[this.#row]);
    for (const decision of ["keep", "drop"])
      Object.assign(byId(`review-${decision}`), {
        disabled: this.#row < 0,
        ariaPressed: marked === decision,
      });
    byId("review-back").disabled = this.#isInQueue && this.#place === 0;
    byId("review-skip").disabled = this.#row < 0;
    byId("export-decisions").disabled = !this.decisions.size;
    const dropped = d3.sum(this.decisions.values(), (decision) => decision === "drop");
    byId("review-tally").textContent =
      `${whole(this.decisions.size - dropped)} to keep, ${whole(dropped)} to drop`;
    // A button that is disabled while it has the focus would swallow the keys.
    if (hadFocus && document.activeElement.disabled) byId("review").focus();
  }

  #export() {
    const rows = d3.sort(this.decisions, ([line]) => line).map((cells) => cells.join("\t"));
    save(`${this.map.langs}.decisions.tsv`, ["line\tdecision", ...rows]);
  }
}
