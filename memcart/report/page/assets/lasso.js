// Drawing a loop on the map, with a pointer or with the keys.
import { byId } from "./dom.js";

/** A press that moves no further than this, in pixels, is a click. */
export const SLIP = 6;
export const ARROWS = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};
const PEN_STEPS = 24; // Key presses from one side of the map to the other.

export class Lasso {
  /** The corners of the loop that is being drawn, as TM and GS. */
  draft = [];
  /** Where the keys put the next corner, in steps from the top left. */
  #pen = [PEN_STEPS / 2, PEN_STEPS / 2];

  constructor(plot, onLoop) {
    Object.assign(this, { plot, onLoop });
    byId("lasso").onclick = () => this.#turn(!this.isOn);
    const drag = d3.drag().clickDistance(SLIP);
    drag.filter((event) => this.takes(event) && !event.button);
    drag.on("start", (start) => {
      let isClick = true;
      this.draft = [];
      this.#add([start.x, start.y]);
      start.on("drag", ({ x, y }) => {
        isClick &&= Math.hypot(x - start.x, y - start.y) <= SLIP;
        if (!isClick) this.#add([x, y]);
      });
      // After a finger has drawn a loop, the next swipe must scroll the page again.
      start.on("end", () => this.#close() && start.identifier !== "mouse" && this.#turn(false));
    });
    // The style sheet says when the browser may scroll, in place of d3's "never".
    plot.surface.call(drag).style("touch-action", null);
  }

  get isOn() {
    return byId("lasso").ariaPressed === "true";
  }

  /** The pen's place in pixels. */
  get pen() {
    const { width, height } = this.plot;
    return [width, height].map((size, axis) => (size * this.#pen[axis]) / PEN_STEPS);
  }

  /** Whether a pointer's event is meant for the lasso. */
  takes(event) {
    return event.shiftKey || this.isOn;
  }

  /** Acts on a key, and returns whether the key was one of the lasso's. */
  press(key) {
    if (!this.isOn) return false;
    if (key in ARROWS) {
      const move = (steps, axis) => Math.max(0, Math.min(PEN_STEPS, steps + ARROWS[key][axis]));
      this.#pen = this.#pen.map(move);
    } else if (key === " ") this.#add(this.pen);
    else if (key === "Enter" && this.draft.length) {
      this.#add(this.pen);
      this.#close();
    } else if (key === "Escape" && this.draft.length) this.draft = [];
    else return false;
    this.plot.drawMarks();
    return true;
  }

  #turn(isOn) {
    byId("lasso").ariaPressed = isOn;
    document.body.classList.toggle("lassoing", isOn);
    this.draft = [];
    this.plot.drawMarks();
  }

  #add(pixels) {
    this.draft.push(this.plot.toScores(pixels));
    this.plot.drawMarks();
  }

  /** Returns whether the draft was a loop. A dot or a stroke leaves the earlier loop in place. */
  #close() {
    const corners = this.draft;
    const hull = d3.polygonHull(corners.map((corner) => this.plot.toPixels(corner)));
    const isLoop = hull !== null && (4 * d3.polygonArea(hull)) / d3.polygonLength(hull) > SLIP;
    this.draft = [];
    if (isLoop) this.onLoop(corners);
    else this.plot.drawMarks();
    return isLoop;
  }
}
