// From a measure to each pair's colour, and the legend. All palettes suit colour-blind readers.
import { brief, byId, make, sentence } from "./dom.js";
import { choicesOf, Label, nameOf } from "./selection.js";

const OKABE_ITO = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000"];
const OTHER = "#8d969e";
const MISSING = "#c4cad0";
const RAMP = d3.quantize((share) => d3.interpolatePlasma(0.88 * share), 64); // No pale yellow.
const TITLES = { cm: "Memorisation, CM = TM − GS" };

/** `shades` has each row's place in `palette`. */
export async function colouring(map, key) {
  const measure = map.measure(key);
  const values = await map.values(key);
  const { categories } = measure;
  const domain = categories ? null : domainOf(key, values);
  const colours = categories ? [...OKABE_ITO.slice(0, categories.length), OTHER, MISSING] : RAMP;
  const last = colours.length - 1;
  const [low, high] = domain ?? [0, last];
  const shades = new Uint8Array(values.length);
  for (let row = 0; row < values.length; row++) {
    const place = Math.round((last * (values[row] - low)) / (high - low || 1));
    shades[row] = Number.isNaN(place) ? last + 1 : Math.max(0, Math.min(last, place));
  }
  const ends = domain && [
    (values.some((value) => value < low) ? "≤ " : "") + brief(low),
    (values.some((value) => value > high) ? "≥ " : "") + brief(high),
  ];
  return { measure, ends, colours, shades, palette: [...colours, MISSING].map((c) => d3.rgb(c)) };
}

/** Scores keep their whole scale. For others, a few outliers must not use it up. */
export function domainOf(key, values) {
  if (/^(bleu_)?(cm|tm|gs|cm_smoothed)$/.test(key)) return [0, 1];
  if (key === "suspect") return d3.nice(...d3.extent(values), 10);
  const step = Math.ceil(values.length / 20_000);
  const some = values.filter((value, row) => row % step === 0 && Number.isFinite(value)).sort();
  const ends = [0.005, 0.995].map((share) => d3.quantileSorted(some, share) ?? 0);
  const [low, high] = ends[0] < ends[1] ? ends : [ends[0], Math.max(some.at(-1) ?? 0, ends[0] + 1)];
  return d3.nice(low, high, 10);
}

/** A category in it is a button, which selects its pairs. */
export function showLegend({ measure, ends, colours, shades }, criteria, onChange) {
  const title = sentence("div", "", TITLES[measure.key] ?? measure.label);
  if (ends) {
    const ramp = make("div", { className: "ramp" });
    ramp.style.background = `linear-gradient(to right, ${colours.join()})`;
    const spans = ends.map((end) => make("span", {}, end));
    byId("legend").replaceChildren(
      title,
      make("div", { className: "ends" }, spans[0], ramp, spans[1]),
    );
    return;
  }
  const buttons = choicesOf(measure).map((choice, place) => {
    const swatch = make("i", { className: "swatch" });
    swatch.style.background = colours[place];
    const button = make("button", { type: "button" }, swatch, sentence("span", "", nameOf(choice)));
    button.hidden = !shades.includes(place);
    button.ariaPressed = criteria.byMeasure.get(measure.key)?.choice === choice;
    button.onclick = () => {
      const wasOn = button.ariaPressed === "true";
      for (const other of buttons) other.ariaPressed = other === button && !wasOn;
      if (wasOn) criteria.byMeasure.delete(measure.key);
      else criteria.byMeasure.set(measure.key, new Label(measure, choice));
      onChange();
    };
    return button;
  });
  byId("legend").replaceChildren(title, ...buttons);
}
