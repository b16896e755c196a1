// The fields for ranges, and the menus of measures.
import { byId, make, sentence } from "./dom.js";
import { Bounds, Label, nameOf } from "./selection.js";

const ALWAYS = ["cm", "tm", "gs"];

export function optionsFor(measures) {
  const option = ({ key, label }) => make("option", { value: key }, label);
  const groups = d3.groups(measures, ({ group }) => group);
  return groups.map(([label, own]) => make("optgroup", { label }, own.map(option)));
}

/** Reads a number with a decimal point or comma. It has a `problem` if it cannot be read safely. */
function parseBound(typed) {
  const text = typed
    .normalize("NFKC")
    .replace(/\s/g, "")
    .replace(/[\u2010-\u2015\u2212]/g, "-");
  if (/^[-+]?[.,]?$/.test(text)) return { bound: null };
  if (/^[-+]?[1-9]\d{0,2},\d{3}$/.test(text))
    return { bound: null, problem: `write ${text.replace(",", "")} or ${text.replace(",", ".")}` };
  const hasThousands = /^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$/.test(text);
  const plain = hasThousands ? text.replaceAll(",", "") : text.replace(",", ".");
  if (/^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i.test(plain)) return { bound: Number(plain) };
  return { bound: null, problem: "write a number, such as 0.6" };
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

  /** Shows a row for each criterion but the search, so that none narrows the selection unseen. */
  show(map) {
    this.map = map;
    const { byMeasure, loop } = this.criteria;
    const keys = new Set([...ALWAYS, ...this.#added, ...byMeasure.keys()]);
    const dropLoop = () => Object.assign(this.criteria, { loop: null });
    const rows = [...keys].map((key) => this.#measureRow(key)).filter(Boolean);
    byId("ranges").replaceChildren(...rows, ...(loop ? [this.#row("Lasso", [], dropLoop)] : []));
    const others = map.measures.filter(({ key, categories }) => !categories && !keys.has(key));
    byId("other-ranges").replaceChildren(...optionsFor(others));
    byId("add-range").disabled = !others.length;
    this.#showUnapplied();
  }

  #measureRow(key) {
    const { map, criteria } = this;
    const criterion = criteria.byMeasure.get(key);
    const measure = criterion?.measure ?? map.measure(key);
    if (!criterion && (!measure || measure.categories)) return null;
    let content;
    if (criterion && !criterion.fits(map))
      content = make("span", { className: "aside" }, `not applied in ${map.langs}`);
    else if (criterion instanceof Label) content = sentence("b", "", nameOf(criterion.choice));
    else content = this.#fields(measure);
    const remove = () => {
      this.#added.delete(key);
      criteria.byMeasure.delete(key);
    };
    return this.#row(measure.label, content, !ALWAYS.includes(key) && remove);
  }

  #row(label, content, remove) {
    const onclick = () => {
      remove();
      this.show(this.map);
      byId("other-ranges").focus();
      this.onChange();
    };
    return make(
      "div",
      { className: "range" },
      sentence("span", "", label),
      content,
      remove && make("button", { type: "button", ariaLabel: `Remove ${label}`, onclick }, "×"),
    );
  }

  #fields(measure) {
    const { key, label } = measure;
    const { byMeasure } = this.criteria;
    const oninput = () => {
      const bounds = fields.map((field) => {
        const { bound, problem } = parseBound(field.value);
        field.ariaInvalid = Boolean(problem);
        field.title = problem ?? "";
        return bound;
      });
      if (bounds.some((bound) => bound !== null)) byMeasure.set(key, new Bounds(measure, bounds));
      else byMeasure.delete(key);
      this.#showUnapplied();
      this.onChange();
    };
    // A field of the type "number" would drop a decimal comma, and so turn 0,6 into 6.
    const fields = ["least", "most"].map((end, place) =>
      make("input", {
        type: "text",
        autocomplete: "off",
        spellcheck: false,
        placeholder: "any",
        ariaLabel: `${label}, at ${end}`,
        value: byMeasure.get(key)?.bounds[place] ?? "",
        oninput,
      }),
    );
    return [fields[0], make("span", { className: "aside" }, "to"), fields[1]];
  }

  /** Says beside the count what the user has asked for and the selection does not follow. */
  #showUnapplied() {
    const { map, criteria } = this;
    const unfit = [...criteria.byMeasure.values()].filter((criterion) => !criterion.fits(map));
    const unread = [...byId("ranges").querySelectorAll("[aria-invalid=true]")];
    byId("unapplied").textContent = [
      ...unfit.map(
        ({ measure }) =>
          `The filter on ${measure.label} is not applied, because ${map.langs} has no such values.`,
      ),
      ...unread.map(({ value, title }) => `“${value}” is not applied: ${title}.`),
    ].join(" ");
  }
}
