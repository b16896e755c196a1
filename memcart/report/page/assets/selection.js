// Which pairs pass the search, the ranges and the lasso.

const escaped = (text) => text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&").replace(/\s+/g, "\\s+");

export class Criteria {
  query = "";
  /** From a measure's key to its least and greatest value, either of which may be null. */
  ranges = new Map();
  /** The lasso's corners, as TM and GS. */
  loop = null;
  #found = {};

  get isEmpty() {
    return !this.query && !this.ranges.size && !this.loop;
  }

  /** It ignores case, spacing and how accents are composed. */
  get pattern() {
    if (!this.query) return null;
    const forms = new Set(["NFC", "NFD"].map((form) => escaped(this.query.normalize(form))));
    return new RegExp(`(${[...forms].join("|")})`, "iu");
  }

  /** `goesOn` hears of a search's progress, and can call it off. Then the result is null. */
  async apply(map, goesOn) {
    const found = this.query ? await this.#search(map, goesOn) : new Uint8Array(map.rows).fill(1);
    if (!found) return null;
    const mask = found.slice();
    for (const [key, bounds] of [...this.ranges]) {
      if (map.measure(key)) keepBetween(mask, await map.values(key), bounds);
    }
    if (this.loop) keepInside(mask, map, this.loop);
    const rows = new Uint32Array(mask.length);
    let count = 0;
    for (let row = 0; row < mask.length; row++) if (mask[row]) rows[count++] = row;
    return { map, mask, rows: rows.subarray(0, count), pattern: this.pattern };
  }

  async #search(map, goesOn) {
    const { query, pattern } = this;
    if (this.#found.map === map && this.#found.query === query) return this.#found.mask;
    const mask = new Uint8Array(map.rows);
    const matches = (text) => text !== null && pattern.test(text);
    const visit = (row, { source, target, further }) => {
      mask[row] = matches(source) || matches(target) || further?.some(matches) ? 1 : 0;
    };
    await map.eachText(mask.keys(), visit, (row) => goesOn(row / map.rows));
    if (!goesOn(1)) return null;
    this.#found = { map, query, mask };
    return mask;
  }
}

function keepBetween(mask, values, [least, greatest]) {
  // In the values' own precision, so that a value lies within a bound that is equal to it.
  const [low, high] = values.constructor.of(least ?? -Infinity, greatest ?? Infinity);
  for (let row = 0; row < mask.length; row++) {
    if (!(values[row] >= low && values[row] <= high)) mask[row] = 0;
  }
}

function keepInside(mask, { tm, gs }, loop) {
  const [[left, right], [bottom, top]] = [0, 1].map((axis) => d3.extent(loop, (p) => p[axis]));
  keepBetween(mask, tm, [left, right]);
  keepBetween(mask, gs, [bottom, top]);
  for (let row = 0; row < mask.length; row++) {
    if (mask[row] && !d3.polygonContains(loop, [tm[row], gs[row]])) mask[row] = 0;
  }
}
