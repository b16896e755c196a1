// Saving the selection. MLflow's sandbox forbids downloads, so there it is offered for copying.
import { byId, make, pairs } from "./dom.js";

const SCORES = ["tm", "gs", "cm", "cm_se", "suspect"];
const MOST_TO_COPY = 20_000;
const isSandboxed = window.parent !== window && window.origin === "null";

/** A spreadsheet would run a cell that starts like a formula, so that gets an apostrophe. */
function cell(text) {
  const isNumber = /^-?\d+(\.\d+)?$/.test(text);
  const safe = /^\s*[=+\-@]|^[\t\r]/.test(text) && !isNumber ? `'${text}` : text;
  return /[\t\n\r"]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

export async function exportTsv({ map, rows }) {
  const some = isSandboxed ? rows.subarray(0, MOST_TO_COPY) : rows;
  const features = map.measures.filter(
    ({ group, categories }) => group === "Features" && !categories,
  );
  const keys = [...SCORES, ...features.map(({ key }) => key)];
  const columns = await Promise.all(keys.map((key) => map.values(key)));
  const sides = map.hasText ? ["source", "target"] : [];
  const lines = [["line", ...sides, ...keys, ...map.further].map(cell).join("\t")];
  await map.eachText(some, (row, text) => {
    const scores = columns.map((values) =>
      Number.isNaN(values[row]) ? "" : values[row].toFixed(6),
    );
    const pair = sides.map((side) => cell(text[side]));
    const own = (text.further ?? []).map((value) => cell(value ?? ""));
    lines.push([map.lines[row], ...pair, ...scores, ...own].join("\t"));
  });
  const cut = some.length < rows.length ? ` These are the first ${pairs(some.length)}.` : "";
  // By the byte-order mark, Excel knows UTF-8.
  save(`${map.langs}.selection.tsv`, lines, isSandboxed ? "" : "\ufeff", cut);
}

export function exportLines({ map, rows }) {
  save(
    `${map.langs}.lines.txt`,
    Array.from(rows, (row) => map.lines[row]),
  );
}

export function save(name, lines, start = "", note = "") {
  const text = start + lines.map((line) => `${line}\n`).join("");
  if (isSandboxed) {
    const [dialog, field] = [byId("copy"), byId("copy").querySelector("textarea")];
    byId("copy-note").textContent =
      `This view cannot save files. Press Ctrl+C or ⌘C, or download map.html and open it.${note}`;
    byId("copy-close").onclick = () => dialog.close();
    field.value = text;
    dialog.showModal();
    field.select();
    return;
  }
  const href = URL.createObjectURL(new Blob([text], { type: "text/plain;charset=utf-8" }));
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
