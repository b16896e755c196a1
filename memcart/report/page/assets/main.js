// What the user has chosen, and who must hear of a change to it.
import { showCard } from "./card.js";
import { colouring, showLegend } from "./colours.js";
import { PairMap } from "./data.js";
import { byId, latestOnly, make, pairs, whole } from "./dom.js";
import { exportLines, exportTsv } from "./export.js";
import { optionsFor, showRanges } from "./filters.js";
import { histogramsOf, showFacts, showLists } from "./overview.js";
import { Plot } from "./plot.js";
import { Criteria } from "./selection.js";
import { Table } from "./table.js";

const TYPING_PAUSE = 150;

class Explorer {
  criteria = new Criteria();
  colourKey = "cm";
  picked = -1;

  constructor(maps) {
    this.maps = maps;
    const hover = (row) => this.#mark(row < 0 ? this.picked : row);
    const pick = (row) => this.#pick(row);
    const lasso = (loop) => {
      this.criteria.loop = loop;
      this.select();
    };
    this.plot = new Plot({ hover, pick, lasso });
    this.table = new Table({ hover, pick: (row) => this.#reveal(row) });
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
    showLists(map, (row) => this.#reveal(row));
    showRanges(map, this.criteria, () => this.select());
    this.#pick(picked);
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
    if (!isSame) showLegend(colours, criteria, () => this.select());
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
      if (this.map.measure(this.colourKey).categories) this.criteria.ranges.delete(this.colourKey);
      this.colourKey = target.value;
      this.select();
    };
    byId("clear").onclick = () => this.#clear();
    byId("export-tsv").onclick = () => exportTsv(this.plot.selection);
    byId("export-lines").onclick = () => exportLines(this.plot.selection);
    byId("plot").onkeydown = ({ key }) => key === "Escape" && this.#clear();
  }

  #clear() {
    Object.assign(this.criteria, { query: "", loop: null }).ranges.clear();
    byId("search").value = "";
    showRanges(this.map, this.criteria, () => this.select());
    showLegend(this.plot.colouring, this.criteria, () => this.select());
    this.select();
  }

  #pick(row) {
    this.picked = row;
    this.#mark(row);
  }

  #reveal(row) {
    this.#pick(row);
    byId("card").scrollIntoView({ block: "nearest" });
  }

  /** With no pair chosen, the card shows the most memorised. */
  #mark(chosen) {
    const { map } = this;
    const row = chosen < 0 ? Math.max(0, map.rowOf(map.summary.most_memorised[0].line)) : chosen;
    const heading = chosen < 0 ? ", the most memorised" : "";
    this.plot.marked = row;
    if (this.plot.selection?.map === map) this.plot.drawMarks();
    showCard(
      map,
      row,
      this.maps.filter((other) => other !== map),
      heading,
    );
  }
}

function showFailure({ reason }) {
  byId("waiting").textContent =
    `The map cannot be explored (${reason?.message}). \`memcart report\` makes this page anew.`;
  byId("picture").hidden = false;
}

window.addEventListener("unhandledrejection", showFailure);
PairMap.all().then((maps) => new Explorer(maps).open(maps[0]));
