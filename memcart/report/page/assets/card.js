// All that is known of one pair.
import { brief, definitions, make, score, sentence, whole } from "./dom.js";

/** `others` are the other maps. The value of `measure` is added, unless the card has it anyway. */
export async function cardOf(map, row, others, measure, heading = "") {
  const [text, errors, suspicion, values] = await Promise.all([
    map.text(row),
    ...["cm_se", "suspect", measure.key].map((key) => map.values(key)),
  ]);
  const siblings = await Promise.all(others.map((other) => sibling(map, row, other)));
  const further = map.further.map((name, place) => [name, text.further[place]]);
  if (!/^((cm|tm|gs|cm_se|suspect)$|column:)/.test(measure.key) && !Number.isNaN(values[row]))
    further.unshift([measure.label, measure.categories?.[values[row]] ?? brief(values[row])]);
  const error = errors[row] < 0.005 ? errors[row].toFixed(3) : score(errors[row]);
  return make(
    "div",
    { className: "card" },
    make("h3", {}, `Line ${whole(map.lines[row])}${heading}`),
    definitions([
      ["CM", score(map.cm[row]) + (map.errorsEachSide ? ` ± ${error}` : "")],
      ["TM", score(map.tm[row])],
      ["GS", score(map.gs[row])],
      ["Suspect", score(suspicion[row])],
    ]),
    map.hasText && exchange(text),
    further.length > 0 &&
      definitions(
        further.filter(([, value]) => value !== null),
        "further",
      ),
    siblings,
    make(
      "p",
      { className: "aside" },
      interval(map, map.cm[row], errors[row]),
      " Suspect is above 0 if the pair is likelier bad than good.",
      text.words && " The deeper a word's shade, the higher its own CM.",
    ),
  );
}

/** The turns of a source that is the transcript of a conversation, or none for any other text. */
function turnsOf(source) {
  const [before, ...parts] = source.split(/(?:^|\n\n)⟦(system|user|assistant|tool)⟧ /);
  const count = before ? 0 : parts.length / 2;
  return Array.from({ length: count }, (_, n) => ({
    role: parts[2 * n],
    said: parts[2 * n + 1].replaceAll("⟦⟦", "⟦"),
  }));
}

/** A row has room for one turn of a conversation: the last, or the last that a search finds. */
export function lastTurn(source, pattern) {
  const turns = turnsOf(source);
  const found = pattern && turns.findLast(({ said }) => said.split(pattern).length > 1);
  const { said = source } = found || turns.at(-1) || {};
  return turns.length > 1 ? `… ${said}` : said;
}

/** The source and the target. In a conversation, each turn stands beside its role. */
function exchange(text) {
  const [turns, target] = [turnsOf(text.source), sentence("p", "target", shaded(text))];
  if (!turns.length) return [sentence("p", "source", text.source), target];
  const label = (role) => make("span", { className: "role" }, role);
  return make(
    "div",
    { className: "conversation" },
    turns.flatMap(({ role, said }) => [label(role), sentence("p", `source ${role}`, said)]),
    label("assistant"),
    target,
  );
}

function interval({ errorsEachSide }, cm, error) {
  if (!errorsEachSide) return "Two models cannot tell the error of CM.";
  const [low, high] = [-1, 1].map((side) =>
    score(Math.max(-1, Math.min(1, cm + side * errorsEachSide * error))),
  );
  return `± is the standard error. The 95% interval is ${low} to ${high}.`;
}

/** Offsets count code points. Tokens that spell one character all span it, and the first shades it. */
function shaded({ target, words }) {
  if (!words) return target;
  const [characters, count, pieces] = [Array.from(target), Math.floor(words.length / 3), []];
  let done = 0;
  for (let token = 0; token < count; token++) {
    const [start, end, cm] = [words[token], words[count + token], words[2 * count + token] / 100];
    if (start < done) continue;
    const word = make(
      "span",
      { className: "word", title: `CM ${score(cm)}` },
      characters.slice(start, end).join(""),
    );
    word.style.setProperty("--cm", 0.75 * Math.max(0, cm) ** 1.5);
    pieces.push(characters.slice(done, start).join(""), word);
    done = end;
  }
  return [...pieces, characters.slice(done).join("")];
}

async function sibling(map, row, other) {
  const found = await map.rowIn(other, row);
  if (found < 0) return null;
  const scores = ["cm", "tm", "gs"].map(
    (key) => `${key.toUpperCase()} ${score(other[key][found])}`,
  );
  return make(
    "div",
    { className: "sibling" },
    make("h3", {}, `In ${other.langs}: ${scores.join(", ")}`),
    sentence("p", "target", shaded(await other.text(found))),
  );
}
