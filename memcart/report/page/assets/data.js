// The parts that document.py packs into the page. Each is unpacked when it is first needed.
import { byId } from "./dom.js";

const KEPT_BLOCKS = 100;

async function unpack(name) {
  // The map shows while the browser is still reading the rest of the file.
  while (!byId(`part-${name}`)?.nextSibling && document.readyState === "loading") {
    await new Promise((resolve) => setTimeout(resolve, 20));
  }
  const packed = byId(`part-${name}`)?.textContent;
  if (!packed) throw new Error("the file is cut short");
  const stream = new Blob([fromBase64(packed)]).stream();
  return new Response(stream.pipeThrough(new DecompressionStream("gzip")));
}

function fromBase64(text) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(text);
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let place = 0; place < bytes.length; place++) bytes[place] = binary.charCodeAt(place);
  return bytes;
}

const tidy = (text) => text.normalize("NFKC").replace(/\s+/g, " ").trim();

function placesOf(key, keys) {
  const places = [];
  for (let at = keys.indexOf(key); at >= 0; at = keys.indexOf(key, at + 1)) places.push(at);
  return places;
}

/** One language pair. A row is a place in its arrays, which are in the order of the lines. */
export class PairMap {
  #arrays = new Map();
  #blocks = new Map();

  static async all() {
    const names = await (await unpack("index")).json();
    return names.map((langs, number) => Object.assign(new PairMap(), { langs, number }));
  }

  async open() {
    if (this.gs) return this;
    Object.assign(this, await (await unpack(`${this.number}-about`)).json());
    this.lines = await this.#array("lines", Uint32Array);
    [this.cm, this.tm, this.gs] = await Promise.all(["cm", "tm", "gs"].map((k) => this.values(k)));
    return this;
  }

  measure(key) {
    return this.measures.find((measure) => measure.key === key);
  }

  /** With NaN where there is none. */
  async values(key) {
    const place = this.measures.indexOf(this.measure(key));
    if (place < 0) return new Float32Array(this.rows).fill(Number.NaN);
    const Kind = this.measures[place].isWide ? Float64Array : Float32Array;
    return await this.#array(`measure-${place}`, Kind);
  }

  /** A page without text has an empty record for each row. */
  async text(row) {
    const number = Math.floor(row / this.blockRows);
    if (!this.#blocks.has(number)) {
      if (this.#blocks.size >= KEPT_BLOCKS) this.#blocks.delete(this.#blocks.keys().next().value);
      this.#blocks.set(number, this.#block(number));
    }
    return (await this.#blocks.get(number))[row % this.blockRows];
  }

  /** Visits each of the ascending `rows` with its text, until `goesOn` says no. */
  async eachText(rows, visit, goesOn = () => true) {
    let number = -1;
    let block;
    for (const row of rows) {
      if (Math.floor(row / this.blockRows) !== number) {
        if (!goesOn(row)) return;
        number = Math.floor(row / this.blockRows);
        block = await (this.#blocks.get(number) ?? this.#block(number));
      }
      visit(row, block[row % this.blockRows]);
    }
  }

  rowOf(line) {
    const row = d3.bisectLeft(this.lines, line);
    return this.lines[row] === line ? row : -1;
  }

  /** The row of `other` that has the source of `row`, or -1. Repeats are matched in order. */
  async rowIn(other, row) {
    if (!this.hasText) return -1;
    await other.open();
    const [own, theirs] = await Promise.all(
      [this, other].map((m) => m.#array("sources", Uint32Array)),
    );
    const places = placesOf(own[row], theirs);
    const found = places[placesOf(own[row], own).indexOf(row)] ?? places[0] ?? -1;
    if (found < 0) return -1;
    const [first, second] = await Promise.all([this.text(row), other.text(found)]);
    return tidy(first.source) === tidy(second.source) ? found : -1; // Hashes can collide.
  }

  async #block(number) {
    if (!this.hasText) return new Array(this.blockRows).fill({});
    return (await unpack(`${this.number}-text-${number}`)).json();
  }

  #array(name, Kind) {
    if (!this.#arrays.has(name)) {
      const bytes = unpack(`${this.number}-${name}`).then((part) => part.arrayBuffer());
      this.#arrays.set(
        name,
        bytes.then((buffer) => new Kind(buffer)),
      );
    }
    return this.#arrays.get(name);
  }
}
