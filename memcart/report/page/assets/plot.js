// The map's axes and labels, and what the pointer and the keys do on it.
import { byId } from "./dom.js";
import { Dots } from "./dots.js";
import { ARROWS, Lasso, SLIP } from "./lasso.js";

const MARGIN = { left: 50, right: 18, top: 6, bottom: 44 };
const PADDING = 0.04; // Around the pairs, as a share of their spread.
const LEAST_SPREAD = 0.02;
const REACH = 14; // How near to a dot the pointer must be, in pixels.
const PAN = 60; // For each press of an arrow key, in pixels.
const ZOOM = { "+": 1.6, "=": 1.6, "-": 1 / 1.6 };
const REGIONS = [
  { words: "never learnt", at: 0.14 },
  { words: "seeing the pair makes no difference", at: 0.5, isWide: true },
  { words: "right without being seen", at: 0.78 },
];
const SHIFTS = [0, 0.03, -0.03, 0.06, -0.06, 0.1, -0.1]; // How far a name may slide to stay in view.

/** The ends of an axis that shows all of `values`. */
function limitsOf(values) {
  const [low, high] = d3.extent(values);
  const half = (0.5 + PADDING) * Math.max(high - low, LEAST_SPREAD);
  return [(low + high) / 2 - half, (low + high) / 2 + half];
}

export class Plot {
  selection = null;
  colouring = null;
  loop = null;
  marked = -1;
  #isDue = false;
  /** The ends of the TM axis and of the GS axis, when the whole map is shown. */
  #limits = [
    [0, 1],
    [0, 1],
  ];

  /** `listeners` has `hover` and `pick`, which get a row or -1, `lasso` and `clear`. */
  constructor(listeners) {
    this.listeners = listeners;
    this.dots = new Dots(byId("plot").querySelector("canvas"));
    this.svg = d3.select("#plot > svg");
    this.#build();
    this.#listen();
    new ResizeObserver(() => this.#resize()).observe(byId("plot"));
  }

  show(selection, colouring, loop) {
    const isNew = selection.map !== this.selection?.map;
    Object.assign(this, { selection, colouring, loop });
    if (isNew) this.#fit(selection.map);
    this.repaint();
  }

  toPixels([tm, gs]) {
    return [this.x(tm), this.y(gs)];
  }

  toScores([column, line]) {
    return [this.x.invert(column), this.y.invert(line)];
  }

  repaint() {
    if (this.#isDue) return;
    this.#isDue = true;
    requestAnimationFrame(() => {
      this.#isDue = false;
      if (!this.selection || !this.width) return;
      const ratio = this.dots.canvas.width / this.width;
      const [x, y] = [this.x, this.y].map((scale) => (value) => ratio * scale(value));
      this.dots.paint(this.selection, this.colouring, x, y, ratio);
      this.#drawFrame();
      this.drawMarks();
    });
  }

  drawMarks() {
    if (!this.selection || !this.width) return;
    const { tm, gs } = this.selection.map;
    const points = (corners) => corners.map((corner) => this.toPixels(corner)).join(" ");
    this.outline.attr("points", points(this.loop ?? []));
    this.draft.attr("points", points(this.lasso.draft));
    this.pen.attr("transform", `translate(${this.lasso.pen})`);
    const [cx, cy] =
      this.marked < 0 ? [-99, -99] : [this.x(tm[this.marked]), this.y(gs[this.marked])];
    this.ring.attr("cx", cx).attr("cy", cy);
  }

  /** Fits the axes to a map. A view that is zoomed in stays on the same scores, if it can. */
  #fit({ tm, gs }) {
    this.#limits = [tm, gs].map(limitsOf);
    if (!this.width) return;
    const isZoomed = d3.zoomTransform(this.surface.node()).k > 1;
    const middle = this.toScores([this.width / 2, this.height / 2]);
    const spread = ([low, high]) => high - low;
    const scale = spread(this.#limits[0]) / spread(this.x.domain());
    this.surface.call(this.zoom.transform, d3.zoomIdentity);
    if (!isZoomed) return;
    const centre = this.toPixels(middle);
    this.surface.call(this.zoom.scaleTo, scale).call(this.zoom.translateTo, ...centre);
  }

  #build() {
    this.stage = this.svg.append("g").attr("transform", `translate(${MARGIN.left},${MARGIN.top})`);
    [this.xAxis, this.yAxis] = [0, 1].map(() => this.stage.append("g"));
    const title = (words) => this.stage.append("text").attr("class", "title").text(words);
    this.xTitle = title("TM: the score when trained on");
    this.yTitle = title("GS: the score when held out");
    this.field = this.stage.append("svg"); // It clips.
    this.diagonal = this.field.append("line").attr("class", "diagonal");
    const regions = this.field.selectAll("text").data(REGIONS).join("text");
    this.regions = regions.attr("class", "region").text(({ words }) => words);
    this.corner = this.stage.append("text").attr("class", "region").text("memorised");
    this.outline = this.field.append("polygon").attr("class", "loop");
    this.draft = this.field.append("polygon").attr("class", "draft");
    this.pen = this.field.append("path").attr("class", "pen").attr("d", "M-9,0H9M0,-9V9");
    this.ring = this.field.append("circle").attr("class", "ring").attr("r", 7);
    this.surface = this.stage.append("rect").attr("id", "surface").attr("fill", "transparent");
  }

  #listen() {
    this.lasso = new Lasso(this, this.listeners.lasso);
    this.zoom = d3
      .zoom()
      .scaleExtent([1, 2000])
      .clickDistance(SLIP)
      .on("zoom", () => this.#rescale());
    this.zoom.filter((event) => {
      if (event.type === "wheel") return true;
      if (this.lasso.takes(event) || event.button) return false;
      return event.type !== "touchstart" || event.touches.length > 1; // One finger scrolls the page.
    });
    this.surface.call(this.zoom);
    this.surface.on(
      "pointermove",
      (event) => event.buttons || this.listeners.hover(this.#near(d3.pointer(event))),
    );
    this.surface.on("pointerleave", () => this.listeners.hover(-1));
    this.surface.on("click", (event) => this.listeners.pick(this.#near(d3.pointer(event))));
    for (const [id, key] of Object.entries({
      "zoom-in": "+",
      "zoom-out": "-",
      "zoom-reset": "0",
    })) {
      byId(id).onclick = () => this.#press(key);
    }
    this.svg.on("keydown", (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey) return; // These are the browser's.
      if (this.lasso.press(event.key) || this.#press(event.key)) event.preventDefault();
    });
  }

  /** Acts on a key, and returns whether the key was one of the map's. */
  #press(key) {
    const step = -PAN / d3.zoomTransform(this.surface.node()).k;
    if (key in ARROWS)
      this.surface.call(this.zoom.translateBy, ...ARROWS[key].map((way) => way * step));
    else if (key === "Escape") this.listeners.clear();
    else if (key in ZOOM) this.surface.call(this.zoom.scaleBy, ZOOM[key], this.#focus());
    else if (key === "0") this.surface.call(this.zoom.transform, d3.zoomIdentity);
    else if (key === "Enter")
      this.listeners.pick(this.#near([this.width / 2, this.height / 2], Infinity));
    else return false;
    return true;
  }

  /** Zooming by key goes towards the marked pair. */
  #focus() {
    const [cx, cy] = ["cx", "cy"].map((name) => Number(this.ring.attr(name)));
    const isInView = cx > 0 && cx < this.width && cy > 0 && cy < this.height;
    return isInView ? [cx, cy] : [this.width / 2, this.height / 2];
  }

  #resize() {
    const { clientWidth, clientHeight } = byId("plot");
    if (!clientWidth) return;
    this.width = clientWidth - MARGIN.left - MARGIN.right;
    this.height = clientHeight - MARGIN.top - MARGIN.bottom;
    const { width, height } = this;
    const ratio = Math.min(2, devicePixelRatio);
    Object.assign(this.dots.canvas, { width: ratio * width, height: ratio * height });
    this.dots.canvas.style.cssText = `left: ${MARGIN.left}px; top: ${MARGIN.top}px; width: ${width}px; height: ${height}px`;
    for (const part of [this.field, this.surface]) part.attr("width", width).attr("height", height);
    const box = [
      [0, 0],
      [width, height],
    ];
    this.surface.call(this.zoom.extent(box).translateExtent(box).scaleBy, 1);
  }

  #rescale() {
    const view = d3.zoomTransform(this.surface.node());
    this.x = view.rescaleX(d3.scaleLinear(this.#limits[0], [0, this.width]));
    this.y = view.rescaleY(d3.scaleLinear(this.#limits[1], [this.height, 0]));
    this.repaint();
  }

  #drawFrame() {
    const { x, y, width, height } = this;
    this.xAxis
      .attr("transform", `translate(0,${height})`)
      .call(d3.axisBottom(x).ticks(5).tickSizeOuter(0));
    this.yAxis.call(d3.axisLeft(y).ticks(5).tickSizeOuter(0));
    this.xTitle.attr("transform", `translate(${width / 2},${height + 38})`);
    this.yTitle.attr("transform", `translate(-38,${height / 2}) rotate(-90)`);
    this.yTitle.attr("visibility", y.tickFormat(5)(0).length > 4 ? "hidden" : null);
    this.diagonal.attr("x1", x(0)).attr("y1", y(0)).attr("x2", x(1)).attr("y2", y(1));
    this.#nameRegions();
  }

  /** A region is named only where its name is true and fits into the view. */
  #nameRegions() {
    const { x, y, width, height } = this;
    const slant = Math.atan2(y(1) - y(0), x(1) - x(0));
    this.regions.each(({ at, isWide }, place, labels) => {
      const half = labels[place].getComputedTextLength() / 2 + 6;
      const isInView = ([column, line]) =>
        Math.min(column, width - column) > half * Math.cos(slant) &&
        Math.min(line, height - line) > -half * Math.sin(slant);
      const centre = SHIFTS.map((shift) => [
        x(at + shift) + 20 * Math.sin(slant),
        y(at + shift) - 20 * Math.cos(slant),
      ]).find(isInView);
      const fits = centre && !(isWide && x(1) - x(0) < 620);
      d3.select(labels[place])
        .attr("transform", `translate(${centre ?? 0}) rotate(${(180 * slant) / Math.PI})`)
        .attr("visibility", fits ? null : "hidden");
    });
    const [tm, gs] = this.toScores([width, height - 44]);
    this.corner
      .attr("transform", `translate(${width + 4},${height - 44}) rotate(90)`)
      .attr("visibility", tm - gs > 0.5 ? null : "hidden");
  }

  /** The nearest selected row within reach, or -1. */
  #near([column, line], reach = REACH) {
    if (!this.selection) return -1;
    const { map, rows } = this.selection;
    const [tm, across] = [this.x.invert(column), this.x(1) - this.x(0)];
    const [gs, up] = [this.y.invert(line), this.y(1) - this.y(0)];
    let [best, least] = [-1, reach ** 2];
    for (let place = 0; place < rows.length; place++) {
      const row = rows[place];
      const distance = (across * (map.tm[row] - tm)) ** 2 + (up * (map.gs[row] - gs)) ** 2;
      if (distance < least) [best, least] = [row, distance];
    }
    return best;
  }
}
