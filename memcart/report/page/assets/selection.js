// Which pairs pass the search, the ranges, the labels and the lasso.

/** Marks that are typed in one way and printed in many. Each pattern stands for all it matches. */
const LOOKALIKES = [
  /['‘’‚‛ʼʻ′`´＇]/,
  /(?:«\s?|\s?»|["“”„‟″＂])/,
  /\s+/, // After the quotation marks, which take the space inside French ones.
  /[-\u2010-\u2015\u2212]/,
  /(?:…|\.\.\.)/,
];
const PIECE = new RegExp(`${LOOKALIKES.map(({ source }) => `(${source})`).join("|")}|.`, "gsu");

function toPattern(text) {
  return text.replace(PIECE, (piece, ...groups) => {
    const marks = LOOKALIKES.find((_, place) => groups[place]);
    return marks?.source ?? piece.replace(/[\\^$.*+?()[\]{}|/]/, "\\$&");
  });
}

const OTHERS = Symbol("(all others)");
const NONE = Symbol("(none)");
/** What can be chosen of a measure with categories, in the order of its values. */
export const choicesOf = ({ categories }) => [...categories, OTHERS, NONE];
export const nameOf = (choice) => choice.description ?? choice;

/** A criterion's `passing` resolves to a test of a row. It is called only if it `fits` the map. */
export class Bounds {
  /** Either of the two `bounds` may be null. */
  constructor(measure, bounds) {
    Object.assign(this, { measure, bounds });
  }

  fits(map) {
    const own = map.measure(this.measure.key);
    return Boolean(own) && !own.categories && own.label === this.measure.label;
  }

  async passing(map) {
    return between(await map.values(this.measure.key), this.bounds);
  }
}

/** It goes by name, since each language pair has its own most common labels in its own order. */
export class Label {
  constructor(measure, choice) {
    Object.assign(this, { measure, choice });
  }

  fits(map) {
    return this.#place(map) >= 0 || this.#column(map) >= 0;
  }

  async passing(map) {
    const place = this.#place(map);
    if (place >= 0) return between(await map.values(this.measure.key), [place, place]);
    const [column, found] = [this.#column(map), new Uint8Array(map.rows)];
    await map.eachText(found.keys(), (row, { further }) => {
      found[row] = (further[column]?.trim() || NONE) === this.choice;
    });
    return (row) => found[row];
  }

  #place(map) {
    const own = map.measure(this.measure.key);
    return own?.categories ? choicesOf(own).indexOf(this.choice) : -1;
  }

  /** A label that is too rare for a map's legend is still in the user's column. */
  #column(map) {
    if (this.choice === OTHERS) return -1;
    return map.further.findIndex((name) => `column:${name}` === this.measure.key);
  }
}

export class Criteria {
  query = "";
  /** From a measure's key to its Bounds or Label. */
  byMeasure = new Map();
  /** The lasso's corners, as TM and GS. */
  loop = null;
  #found = {};

  get isEmpty() {
    return !this.query && !this.byMeasure.size && !this.loop;
  }

  /** It ignores case, spacing, the style of punctuation and how accents are composed. */
  get pattern() {
    if (!this.query) return null;
    const forms = new Set(["NFC", "NFD"].map((form) => toPattern(this.query.normalize(form))));
    return new RegExp(`(${[...forms].join("|")})`, "iu");
  }

  /** `goesOn` hears of a search's progress, and can call it off. Then the result is null. */
  async apply(map, goesOn) {
    const found = this.query ? await this.#search(map, goesOn) : new Uint8Array(map.rows).fill(1);
    if (!found) return null;
    const mask = found.slice();
    for (const criterion of [...this.byMeasure.values()]) {
      if (criterion.fits(map)) keep(mask, await criterion.passing(map));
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

function between(values, [least, greatest]) {
  // In the values' own precision, so that a value lies within a bound that is equal to it.
  const [low, high] = values.constructor.of(least ?? -Infinity, greatest ?? Infinity);
  return (row) => values[row] >= low && values[row] <= high;
}

function keep(mask, passes) {
  for (let row = 0; row < mask.length; row++) if (mask[row] && !passes(row)) mask[row] = 0;
}

function keepInside(mask, { tm, gs }, loop) {
  for (const [axis, values] of [tm, gs].entries()) {
    keep(
      mask,
      between(
        values,
        d3.extent(loop, (corner) => corner[axis]),
      ),
    );
  }
  keep(mask, (row) => d3.polygonContains(loop, [tm[row], gs[row]]));
}
