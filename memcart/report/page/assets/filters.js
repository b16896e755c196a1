// The fields for ranges, and the menus of measures.
import { byId, make, sentence } from "./dom.js";

const ALWAYS = ["cm", "tm", "gs"];

export function optionsFor(measures) {
  const option = ({ key, label }) => make("option", { value: key }, label);
  const groups = d3.groups(measures, ({ group }) => group);
  return groups.map(([label, own]) => make("optgroup", { label }, own.map(option)));
}

export function showRanges(map, criteria, onChange) {
  const numeric = map.measures.filter(({ categories }) => !categories);
  const shown = new Set([...ALWAYS, ...criteria.ranges.keys()]);
  const row = (measure) => rangeRow(measure, criteria, onChange);
  byId("ranges").replaceChildren(...numeric.filter(({ key }) => shown.has(key)).map(row));
  const menu = byId("add-range");
  const others = numeric.filter(({ key }) => !shown.has(key));
  menu.replaceChildren(make("option", { value: "" }, "Add a range …"), ...optionsFor(others));
  menu.onchange = () => {
    const added = byId("ranges").appendChild(row(map.measure(menu.value)));
    menu.selectedOptions[0].remove();
    menu.value = "";
    added.querySelector("input").focus();
  };
}

function rangeRow({ key, label }, criteria, onChange) {
  const fields = ["least", "most"].map((end, place) =>
    make("input", {
      type: "number",
      step: "any",
      placeholder: "any",
      ariaLabel: `${label}, at ${end}`,
      value: criteria.ranges.get(key)?.[place] ?? "",
      oninput() {
        const bounds = fields.map((field) => (field.value === "" ? null : field.valueAsNumber));
        if (bounds.some((bound) => bound !== null)) criteria.ranges.set(key, bounds);
        else criteria.ranges.delete(key);
        onChange();
      },
    }),
  );
  const between = make("span", { className: "aside" }, "to");
  return make(
    "div",
    { className: "range" },
    sentence("span", "", label),
    fields[0],
    between,
    fields[1],
  );
}
