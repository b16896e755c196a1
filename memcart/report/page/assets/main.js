// What the user has chosen, and who must hear of a change to it.
import { cardOf } from "./card.js";
import { colouring, showLegend } from "./colours.js";
import { PairMap } from "./data.js";
import { byId, latestOnly, make, pairs, whole } from "./dom.js";
import { exportLines, exportTsv } from "./export.js";
import { optionsFor, Ranges } from "./filters.js";
import { histogramsOf, showFacts, showLists } from "./overview.js";
import { Plot } from "./plot.js";
import { Criteria } from "./selection.js";
import { Table } from "./table.js";

const TYPING_PAUSE = 150;

class Explorer {
  criteria = new Criteria();
  colourKey = "cm";
  picked = -1;
  /** The most memorised of the selection, which the card shows while no pair is chosen. */
  foremost = -1;

  constructor(maps) {
    this.maps = maps;
    const hover = (row) => this.#mark(row < 0 ? this.picked : row);
    const pick = (row) => this.#pick(row);
    const lasso = (loop) => {
      this.criteria.loop = loop;
      this.select();
    };
    this.plot = new Plot({ hover, pick, lasso });
    this.table = new Table({ hover, pick });
    this.ranges = new Ranges(this.criteria, () => {
      this.#showLegend();
      this.select();
    });
    this.#listen();
  }

  /** The criteria stay, and the picked pair follows its source. */
  open = latestOnly(async (isStale, map) => {
    await map.open();
    const picked = this.picked < 0 ? -1 : await this.map.rowIn(map, this.picked);
    if (isStale()) return;
    this.map = map;
    if (!map.measure(this.colourKey)) this.colourKey = "cm";
    for (const key of this.criteria.ranges.keys()) {
      if (!map.measure(key) || map.measure(key).categories) this.criteria.ranges.delete(key);
    }
    for (const tab of byId("languages").children) tab.ariaPressed = tab.value === map.langs;
    document.title = `Memorisation map, ${map.langs}`;
    byId("colour").replaceChildren(...optionsFor(map.measures));
    byId("colour").value = this.colourKey;
    showFacts(map);
    showLists(map, (row) => this.#pick(row));
    this.ranges.show(map);
    this.picked = picked;
    await this.select();
  });

  select = latestOnly(async (isStale) => {
    const { map, criteria, plot } = this;
    const goesOn = (share) => {
      if (!isStale()) byId("count").textContent = `Searching … ${Math.round(100 * share)}%`;
      return !isStale();
    };
    document.body.ariaBusy = true;
    const selection = await criteria.apply(map, goesOn);
    const isSame = plot.selection?.map === map && plot.colouring.measure.key === this.colourKey;
    const colours = isSame ? plot.colouring : await colouring(map, this.colourKey);
    if (isStale()) return;
    Object.assign(plot, { selection, colouring: colours, loop: criteria.loop }).repaint();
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
  });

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
    let typing;
    byId("search").oninput = ({ target }) => {
      this.criteria.query = target.value.trim();
      document.body.ariaBusy = true;
      clearTimeout(typing);
      typing = setTimeout(this.select, TYPING_PAUSE);
    };
    byId("colour").onchange = ({ target }) => {
      this.colourKey = target.value;
      this.select();
    };
    byId("clear").onclick = () => {
      this.#clear();
      byId("count").focus();
    };
    byId("export-tsv").onclick = () => exportTsv(this.plot.selection);
    byId("export-lines").onclick = () => exportLines(this.plot.selection);
    byId("plot").onkeydown = ({ key }) => key === "Escape" && this.#clear();
  }

  #clear() {
    Object.assign(this.criteria, { query: "", loop: null }).ranges.clear();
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
    return row >= 0 && this.#card(row);
  }

  #mark = latestOnly(async (isStale, chosen) => {
    if (this.plot.selection?.map !== this.map) return;
    const row = chosen < 0 ? this.foremost : chosen;
    this.plot.marked = row;
    this.plot.drawMarks();
    const card =
      row < 0
        ? make("p", { className: "aside" }, "No pair fits the selection.")
        : await this.#card(row, chosen < 0 ? ", the most memorised" : "");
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
