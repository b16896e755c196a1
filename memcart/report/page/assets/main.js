// What the user has chosen, and who must hear of a change to it.
import { cardOf } from "./card.js";
import { colouring, showLegend } from "./colours.js";
import { PairMap } from "./data.js";
import { byId, latestOnly, make, pairs, whole } from "./dom.js";
import { exportLines, exportTsv } from "./export.js";
import { optionsFor, Ranges } from "./filters.js";
import { fitFirstScreen, watchFirstScreen } from "./layout.js";
import { histogramsOf, showFacts, showLists } from "./overview.js";
import { Plot } from "./plot.js";
import { Review } from "./review.js";
import { Criteria } from "./selection.js";
import { Table } from "./table.js";

const TYPING_PAUSE = 150;

class Explorer {
  criteria = new Criteria();
  review = new Review();
  colourKey = "cm";
  picked = -1;
  /** The most memorised of the selection, which the card shows while no pair is chosen. */
  foremost = -1;
  /** What waits for the selection to catch up with the user's last change. */
  #waiting = [];

  constructor(maps) {
    this.maps = maps;
    const hover = (row) => this.#mark(row < 0 ? this.picked : row);
    const pick = (row) => this.#pick(row);
    const lasso = (loop) => {
      this.criteria.loop = loop;
      this.ranges.show(this.map);
      this.select();
    };
    this.plot = new Plot({ hover, pick, lasso, clear: () => this.#clear() });
    this.table = new Table({ hover, pick });
    this.ranges = new Ranges(this.criteria, () => {
      this.#showLegend();
      this.select();
    });
    this.#listen();
  }

  open(map) {
    this.wanted = map;
    return this.select();
  }

  /** The criteria stay, and the picked pair follows its source. */
  async #switchTo(map, isStale) {
    await map.open();
    const picked = this.picked < 0 ? -1 : await this.map.rowIn(map, this.picked);
    if (isStale()) return;
    this.map = map;
    if (!map.measure(this.colourKey)) this.colourKey = "cm";
    for (const tab of byId("languages").children) tab.ariaPressed = tab.value === map.langs;
    document.title = `Memorisation map, ${map.langs}`;
    byId("search").hidden = !map.hasText;
    byId("colour").replaceChildren(...optionsFor(map.measures));
    byId("colour").value = this.colourKey;
    showFacts(map);
    showLists(map, (row) => this.#pick(row));
    fitFirstScreen();
    this.ranges.show(map);
    this.picked = picked;
    await this.review.open(map);
  }

  /** Brings the whole page in line with what is chosen, after a pause in milliseconds. */
  select = latestOnly(async (isStale, pause = 0) => {
    document.body.ariaBusy = true;
    if (pause) await new Promise((resolve) => setTimeout(resolve, pause));
    if (this.wanted !== this.map) await this.#switchTo(this.wanted, isStale);
    if (isStale()) return;
    const { map, criteria, plot } = this;
    const goesOn = (share) => {
      if (!isStale()) byId("count").textContent = `Searching … ${Math.round(100 * share)}%`;
      return !isStale();
    };
    const selection = await criteria.apply(map, goesOn);
    const isSame = plot.selection?.map === map && plot.colouring.measure.key === this.colourKey;
    const colours = isSame ? plot.colouring : await colouring(map, this.colourKey);
    if (isStale()) return;
    plot.show(selection, colours, criteria.loop);
    if (!isSame) this.#showLegend();
    if (!selection.mask[this.picked]) this.picked = -1;
    this.foremost = d3.greatest(selection.rows, (row) => map.cm[row]) ?? -1;
    this.#mark(this.picked);
    this.#showCount(selection);
    const [histograms] = await Promise.all([
      histogramsOf(selection),
      this.table.show(selection, colours.measure),
    ]);
    if (isStale()) return;
    byId("histograms").replaceChildren(...histograms);
    document.body.ariaBusy = false;
    for (const action of this.#waiting.splice(0)) action(selection);
  });

  /** An export must not take the rows of a selection that is about to be replaced. */
  #withSelection(action) {
    if (document.body.ariaBusy === "true") this.#waiting.push(action);
    else action(this.plot.selection);
  }

  #showCount({ map, rows }) {
    const { isEmpty } = this.criteria;
    byId("count").textContent = (isEmpty ? "" : `${whole(rows.length)} of `) + pairs(map.rows);
    byId("histogram-key").textContent = isEmpty
      ? ""
      : "The selection, over all pairs in grey. Each has its own scale.";
    byId("clear").hidden = isEmpty;
    for (const id of ["export-tsv", "export-lines"]) byId(id).disabled = !rows.length;
    byId("picture").hidden = true;
    document.querySelector("main").hidden = false;
  }

  #listen() {
    const tab = (map) =>
      make(
        "button",
        { type: "button", value: map.langs, onclick: () => this.open(map) },
        map.langs,
      );
    byId("languages").append(...d3.sort(this.maps, (map) => map.langs).map(tab));
    byId("search").oninput = ({ target }) => {
      this.criteria.query = target.value.trim();
      this.select(TYPING_PAUSE);
    };
    byId("colour").onchange = ({ target }) => {
      this.colourKey = target.value;
      this.select();
    };
    byId("clear").onclick = () => {
      this.#clear();
      byId("count").focus();
    };
    byId("export-tsv").onclick = () => this.#withSelection(exportTsv);
    byId("export-lines").onclick = () => this.#withSelection(exportLines);
    // An `onkeydown` that returns false would cancel the key.
    byId("legend").addEventListener("keydown", ({ key }) => {
      if (key !== "Escape") return;
      this.#clear();
      this.plot.svg.node().focus();
    });
    watchFirstScreen();
  }

  #clear() {
    Object.assign(this.criteria, { query: "", loop: null }).byMeasure.clear();
    byId("search").value = "";
    this.ranges.show(this.map);
    this.#showLegend();
    this.select();
  }

  #showLegend() {
    showLegend(this.plot.colouring, this.criteria, () => {
      this.ranges.show(this.map);
      this.select();
    });
  }

  /** It resolves to a card of that row. */
  #pick(row) {
    this.picked = row;
    this.#mark(row);
    if (row >= 0) this.review.show(row);
    return row >= 0 && this.#card(row);
  }

  #mark = latestOnly(async (isStale, chosen) => {
    if (this.plot.selection?.map !== this.map) return;
    const row = chosen < 0 ? this.foremost : chosen;
    this.plot.marked = row;
    this.plot.drawMarks();
    const isAll = this.plot.selection.rows.length === this.map.rows;
    const rank = isAll ? ", the most memorised" : ", the highest CM in the selection";
    const card =
      row < 0
        ? make("p", { className: "aside" }, "No pair fits the selection.")
        : await this.#card(row, chosen < 0 ? rank : "");
    if (!isStale()) byId("card").replaceChildren(card);
  });

  #card(row, heading) {
    const others = this.maps.filter((other) => other !== this.map);
    return cardOf(this.map, row, others, this.map.measure(this.colourKey), heading);
  }
}

function showFailure({ reason }) {
  byId("waiting").textContent =
    `The map cannot be explored (${reason?.message}). \`memcart report\` makes this page anew.`;
  byId("picture").hidden = false;
}

window.addEventListener("unhandledrejection", showFailure);
PairMap.all().then((maps) => new Explorer(maps).open(maps[0]));
