// The fields for ranges, and the menus of measures.
import { labelsOf } from "./colours.js";
import { byId, make, sentence } from "./dom.js";

const ALWAYS = ["cm", "tm", "gs"];

export function optionsFor(measures) {
  const option = ({ key, label }) => make("option", { value: key }, label);
  const groups = d3.groups(measures, ({ group }) => group);
  return groups.map(([label, own]) => make("optgroup", { label }, own.map(option)));
}

export class Ranges {
  #added = new Set();

  constructor(criteria, onChange) {
    Object.assign(this, { criteria, onChange });
    byId("add-range").onclick = () => {
      this.#added.add(byId("other-ranges").value);
      this.show(this.map);
      [...byId("ranges").querySelectorAll("input")].at(-2).focus();
    };
  }

  show(map) {
    this.map = map;
    const keys = new Set([...ALWAYS, ...this.#added, ...this.criteria.ranges.keys()]);
    const shown = [...keys].map((key) => map.measure(key)).filter(Boolean);
    byId("ranges").replaceChildren(...shown.map((measure) => this.#row(measure)));
    const others = map.measures.filter(({ key, categories }) => !categories && !keys.has(key));
    byId("other-ranges").replaceChildren(...optionsFor(others));
    byId("add-range").disabled = !others.length;
  }

  #row(measure) {
    const { key, label, categories } = measure;
    const onclick = () => {
      this.#added.delete(key);
      this.criteria.ranges.delete(key);
      this.show(this.map);
      byId("other-ranges").focus();
      this.onChange();
    };
    const chosen = () => sentence("b", "", labelsOf(measure)[this.criteria.ranges.get(key)[0]]);
    return make(
      "div",
      { className: "range" },
      sentence("span", "", label),
      categories ? chosen() : this.#fields(measure),
      !ALWAYS.includes(key) &&
        make("button", { type: "button", ariaLabel: `Remove ${label}`, onclick }, "×"),
    );
  }

  #fields({ key, label }) {
    const { ranges } = this.criteria;
    const oninput = () => {
      const bounds = fields.map((field) => (field.value === "" ? null : field.valueAsNumber));
      if (bounds.some((bound) => bound !== null)) ranges.set(key, bounds);
      else ranges.delete(key);
      this.onChange();
    };
    const fields = ["least", "most"].map((end, place) =>
      make("input", {
        type: "number",
        step: "any",
        placeholder: "any",
        ariaLabel: `${label}, at ${end}`,
        value: ranges.get(key)?.[place] ?? "",
        oninput,
      }),
    );
    return [fields[0], make("span", { className: "aside" }, "to"), fields[1]];
  }
}
