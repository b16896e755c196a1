// What stands above and below the map: facts, notices, histograms and the two lists.
import { lastTurn } from "./card.js";
import { domainOf } from "./colours.js";
import { byId, definitions, make, pairs, score, sentence, unfold, whole } from "./dom.js";

const BINS = 40;
const [WIDE, HIGH] = [270, 96];
const SPREADS = {
  cm: "CM: memorisation",
  tm: "TM: when trained on",
  gs: "GS: when held out",
  suspect: "Suspect: log-odds of a bad pair",
};
const WITHOUT_TEXT =
  "It has scores and line numbers only. To read a pair, look its line up in the corpus, or open the run folder's own map.html.";

export function showFacts(map) {
  const { summary } = map;
  const facts = definitions([
    ["Pairs", whole(summary.pairs)],
    ...(summary.focus ? [["Background", whole(summary.focus.background_pairs)]] : []),
    ["Models", whole(summary.models)],
    ...["tm", "gs", "cm"].map((key) => [`Mean ${key.toUpperCase()}`, score(summary.mean[key])]),
    ["Reliability", score(summary.reliability.cm)],
  ]);
  byId("facts").replaceChildren(...facts.children);
  const aside = Object.entries(summary.set_aside).map(
    ([reason, count]) => `${whole(count)} ${reason}`,
  );
  byId("trust").textContent =
    map.trust + (aside.length ? ` Set aside, and not shown: ${aside.join(", ")}.` : "");
  byId("signature").textContent = summary.signature.replaceAll("|", " ");
  const notice = (className, lead, text) => make("li", { className }, make("b", {}, lead), text);
  const notices = summary.warnings.map((text) => notice("warning", "Warning: ", text));
  byId("verdict").hidden = summary.usable;
  byId("verdict").replaceChildren(make("b", {}, "This map is not usable. "), summary.reason ?? "");
  if (map.focus) notices.push(notice("", "This map is focused. ", map.focus));
  if (map.rows < summary.pairs) notices.push(notice("", "A sample: ", aboutSample(map)));
  if (!map.hasText) notices.push(notice("", "This page holds no text. ", WITHOUT_TEXT));
  byId("notices").replaceChildren(...notices);
  showHeadlines(map);
}

/** What must still be seen while the introduction is folded. */
function showHeadlines({ summary, focus, rows, hasText }) {
  const { length } = summary.warnings;
  const headlines = [
    !summary.usable && "This map is not usable.",
    length > 0 && `${length} ${length === 1 ? "warning" : "warnings"}.`,
    focus && "Focused.",
    rows < summary.pairs && "A sample.",
    !hasText && "No text.",
  ];
  byId("headlines").textContent = headlines.filter(Boolean).join(" ");
  byId("about").classList.toggle("warning", !summary.usable || length > 0);
}

function aboutSample({ rows, extremes, summary, langs }) {
  return (
    `this page holds ${whole(rows)} of the ${pairs(summary.pairs)}, so searches and exports cover only those. ` +
    `They are the ${whole(extremes)} highest and lowest by CM, TM, GS and suspect, and the rest at random. ` +
    `The run's ${langs} folder has the fullest page, and all pairs in map.parquet.`
  );
}

/** `onPick` resolves to the row's card. */
export function showLists(map, onPick) {
  byId("lists").hidden = !map.hasText;
  if (!map.hasText) return;
  const detail = async (line) => make("li", {}, await onPick(map.rowOf(line)));
  const item = (key) => (pair) =>
    make(
      "li",
      {},
      make(
        "button",
        {
          type: "button",
          disabled: map.rowOf(pair.line) < 0,
          onclick: ({ currentTarget }) => unfold(currentTarget.parentNode, detail(pair.line)),
        },
        sentence("span", "", lastTurn(pair.source)),
        make("b", { className: "number" }, score(pair[key])),
        sentence("span", "translation", pair.target),
        make("span", { className: "number aside" }, `line ${pair.line}`),
        key === "suspect" && make("span", { className: "reason" }, pair.suspect_reason),
      ),
    );
  byId("memorised").replaceChildren(...map.summary.most_memorised.map(item("cm")));
  const suspects = map.outdated ? [] : map.summary.most_suspect;
  byId("suspects").replaceChildren(...suspects.map(item("suspect")));
  byId("suspects-note").textContent = map.outdated ?? describeSuspects(map.summary.suspects);
}

function describeSuspects(byReason) {
  const counts = Object.entries(byReason).map(([reason, count]) => `${reason} (${whole(count)})`);
  return counts.length
    ? `Of the whole map, by reason: ${counts.join(", ")}.`
    : "No suspect pair was found.";
}

export async function histogramsOf({ map, mask }) {
  const keys = Object.keys(SPREADS).filter((key) => map.measure(key));
  const columns = await Promise.all(keys.map((key) => map.values(key)));
  return keys.map((key, place) => histogram(key, columns[place], mask));
}

/** Each of the two has its own height, so that a small selection still shows its shape. */
function histogram(key, values, mask) {
  const [low, high] = key === "cm" ? [-0.2, 1] : domainOf(key, values);
  const [all, selected] = [new Uint32Array(BINS), new Uint32Array(BINS)];
  for (let row = 0; row < values.length; row++) {
    if (Number.isNaN(values[row])) continue;
    const bin = Math.max(
      0,
      Math.min(BINS - 1, Math.floor((BINS * (values[row] - low)) / (high - low))),
    );
    all[bin]++;
    selected[bin] += mask[row];
  }
  const x = d3.scaleLinear([low, high], [14, WIDE - 14]);
  const step = (WIDE - 28) / BINS;
  const svg = d3.create("svg").attr("viewBox", [0, 0, WIDE, HIGH + 24]);
  svg.attr("role", "img").attr("aria-label", `Histogram of ${SPREADS[key]}`);
  for (const [name, counts] of Object.entries({ all, selected })) {
    const fullest = d3.max(counts);
    const height = (count) => count && Math.max(1.5, ((HIGH - 6) * count) / fullest);
    const bars = svg.append("g").attr("class", name).selectAll("rect").data(counts).join("rect");
    bars.attr("x", (_, bin) => 14 + bin * step).attr("width", step - 1);
    bars.attr("y", (count) => HIGH - height(count)).attr("height", height);
  }
  svg
    .append("g")
    .attr("transform", `translate(0,${HIGH})`)
    .call(d3.axisBottom(x).ticks(4).tickSizeOuter(0));
  return make("figure", {}, make("figcaption", {}, SPREADS[key]), svg.node());
}
