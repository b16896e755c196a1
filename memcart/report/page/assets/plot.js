// The map's axes and labels, and what the pointer and the keys do on it.
import { byId } from "./dom.js";
import { Dots } from "./dots.js";

const MARGIN = { left: 50, right: 8, top: 6, bottom: 44 };
const LIMITS = [-0.02, 1.04];
const REACH = 14; // How near to a dot the pointer must be, in pixels.
const PAN = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] };
const ZOOM = { "+": 1.6, "=": 1.6, "-": 1 / 1.6 };
const REGIONS = [
  { words: "never learnt", at: 0.14 },
  { words: "seeing the pair makes no difference", at: 0.5, isWide: true },
  { words: "right without being seen", at: 0.78 },
];

export class Plot {
  selection = null;
  colouring = null;
  loop = null;
  marked = -1;
  #isDue = false;

  /** `listeners` has `hover` and `pick`, which get a row or -1, and `lasso`. */
  constructor(listeners) {
    this.listeners = listeners;
    this.dots = new Dots(byId("plot").querySelector("canvas"));
    this.svg = d3.select("#plot > svg");
    this.#build();
    this.#listen();
    new ResizeObserver(() => this.#resize()).observe(byId("plot"));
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
    const corners = (this.loop ?? []).map(([across, up]) => [this.x(across), this.y(up)]);
    this.outline.attr("points", corners.join(" "));
    const [cx, cy] =
      this.marked < 0 ? [-99, -99] : [this.x(tm[this.marked]), this.y(gs[this.marked])];
    this.ring.attr("cx", cx).attr("cy", cy);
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
    this.corner = this.field.append("text").attr("class", "region").text("memorised");
    this.outline = this.field.append("polygon").attr("class", "loop");
    this.ring = this.field.append("circle").attr("class", "ring").attr("r", 7);
    this.surface = this.stage.append("rect").attr("id", "surface").attr("fill", "transparent");
  }

  #listen() {
    const lasso = byId("lasso");
    const isLassoing = (event) => event.shiftKey || lasso.ariaPressed === "true";
    const scores = ({ x, y }) => [this.x.invert(x), this.y.invert(y)];
    const drag = d3.drag().filter((event) => isLassoing(event) && !event.button);
    drag.on("start", (start) => {
      const corners = [scores(start)];
      start.on("drag", (event) => {
        corners.push(scores(event));
        if (corners.length > 2) this.loop = corners;
        this.drawMarks();
      });
      start.on("end", () => corners.length > 2 && this.listeners.lasso(corners));
    });
    this.zoom = d3
      .zoom()
      .scaleExtent([1, 2000])
      .on("zoom", () => this.#rescale());
    this.zoom.filter((event) => event.type === "wheel" || !(isLassoing(event) || event.button));
    this.surface.call(drag).call(this.zoom);
    this.surface.on(
      "pointermove",
      (event) => event.buttons || this.listeners.hover(this.#near(d3.pointer(event))),
    );
    this.surface.on("pointerleave", () => this.listeners.hover(-1));
    this.surface.on("click", (event) => this.listeners.pick(this.#near(d3.pointer(event))));
    lasso.onclick = () => {
      lasso.ariaPressed = lasso.ariaPressed !== "true";
    };
    for (const [id, key] of Object.entries({
      "zoom-in": "+",
      "zoom-out": "-",
      "zoom-reset": "0",
    })) {
      byId(id).onclick = () => this.#press(key);
    }
    this.svg.on("keydown", (event) => {
      if (!event.ctrlKey && !event.metaKey && this.#press(event.key)) event.preventDefault();
    });
  }

  #press(key) {
    const { k } = d3.zoomTransform(this.surface.node());
    if (key in PAN) this.surface.call(this.zoom.translateBy, PAN[key][0] / k, PAN[key][1] / k);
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
    this.x = view.rescaleX(d3.scaleLinear(LIMITS, [0, this.width]));
    this.y = view.rescaleY(d3.scaleLinear(LIMITS, [this.height, 0]));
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
    const slant = (-180 * Math.atan2(height, width)) / Math.PI;
    this.regions
      .attr(
        "transform",
        ({ at }) => `translate(${x(at)},${y(at)}) rotate(${slant}) translate(0,-20)`,
      )
      .attr("visibility", ({ isWide }) => (isWide && width < 520 ? "hidden" : null));
    this.corner.attr("transform", `translate(${x(1) + 2},${y(0) - 40}) rotate(90)`);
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
