"""How well `memcart clean` agrees with people, beside Bicleaner, the length ratio and LaBSE.

    python -m benchmarks.cleaning JUDGED [--cache DIR] [--refit]

JUDGED holds `en-XX.tsv.xz` for six languages, with the columns `source`, `target`, `verdict` and
`bicleaner`, in random order. They are ParaCrawl v3's human evaluations (Bañón et al., 2020).
`--refit` writes the stored coefficients anew, from the languages in FITTED alone.
"""

import argparse
import json
import lzma
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from memcart.cleaning import faults
from memcart.cleaning.evidence import scale_similarities
from memcart.cleaning.mixture import apply_log_ratio, fit_log_ratio, sigmoid
from memcart.cleaning.scorer import judge_pairs, measure_pairs
from memcart.corpus.languages import LanguagePair
from memcart.models.backend import Hardware

FITTED, HELD_OUT = ("cs", "es", "fr"), ("it", "pl", "pt")
ENCODER, ENCODED = "sentence-transformers/LaBSE", 700
"""With the encoder, a language's corpus is its first 700 pairs, which spares CPU time."""
GOOD = ["V", "F"]
DRAWS = 500


def read_judged(folder, language):
    content = lzma.decompress((folder / f"en-{language}.tsv.xz").read_bytes())
    return pl.read_csv(content, separator="\t", quote_char=None)


def encode(pairs, file):
    if not file.exists():
        from memcart.models.pretrained.encoder import compare_sides

        file.parent.mkdir(parents=True, exist_ok=True)
        np.save(file, compare_sides(ENCODER, pairs["source"], pairs["target"], Hardware()))
    return np.load(file)


def fit(corpora, has_encoder):
    """Fit the near misses' coefficients to a list of judged tables and their measurements."""
    terms = faults.list_near_miss_terms(has_encoder)
    tables = [measured.pairs.select(**terms) for _, measured in corpora]
    verdicts, rows = pl.concat(t["verdict"] for t, _ in corpora), pl.concat(tables)
    bad, good = (rows.filter(verdicts.is_in(kinds)).to_numpy() for kinds in (["A"], GOOD))
    fitted = fit_log_ratio(bad, good)
    quartile = max(np.quantile(apply_log_ratio(fitted, t.to_numpy()), 0.25) for t in tables)
    names = *terms, "intercept", "lower_quartile"
    return {name: round(float(n), 3) for name, n in zip(names, [*fitted, quartile], strict=True)}


def resample_areas(table, rankings):
    """Return each ranking's ROC AUC on the judged pairs, and then on bootstrap samples of them."""
    table, rng = table.filter(pl.col("verdict").is_in(["A", *GOOD])), np.random.default_rng(0)
    is_bad = (table["verdict"] == "A").to_numpy()
    draws = [np.arange(len(table)), *rng.integers(len(table), size=(DRAWS, len(table)))]
    values = {name: table[name].to_numpy() for name in rankings}
    return {k: np.array([roc_auc_score(is_bad[d], v[d]) for d in draws]) for k, v in values.items()}


def with_interval(areas):
    return "{:.3f} ({:.3f} to {:.3f})".format(areas[0], *np.quantile(areas[1:], [0.025, 0.975]))


def share_with_interval(flags):
    low, high = binomtest(int(flags.sum()), len(flags)).proportion_ci(method="wilson")
    return f"{flags.mean():.1%} ({low:.1%} to {high:.1%})"


def report(tables, rankings):
    print("\nROC AUC, misaligned against valid or free, with 95% intervals")
    print(f"{'':22}" + "".join(f"{name:24}" for name in [*tables, "mean"]))
    areas = [resample_areas(table, rankings) for table in tables.values()]
    rows = {name: [each[name] for each in areas] for name in rankings}
    if "LaBSE" in rankings:
        rows["gain over LaBSE"] = [each[rankings[0]] - each["LaBSE"] for each in areas]
    for name, cells in rows.items():
        print(f"{name:22}" + "".join(f"{with_interval(c):24}" for c in [*cells, np.mean(cells, 0)]))
    print(f"At the default cut-off of {rankings[0]}:")
    for name, table in (tables | {"all": pl.concat(tables.values())}).items():
        is_dropped = table[rankings[0]] > 0
        dropped = table.filter(is_dropped)
        print(
            f"  {name:4}{len(dropped):5} of {len(table)} dropped; neither valid nor free "
            f"{share_with_interval(~dropped['verdict'].is_in(GOOD))}, expected "
            f"{sigmoid(dropped[rankings[0]].to_numpy()).mean():.1%}; misaligned found "
            f"{share_with_interval(is_dropped.filter(table['verdict'] == 'A'))}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("judged", type=Path)
    parser.add_argument("--cache", type=Path, default=Path("runs/cosines"))
    parser.add_argument("--refit", action="store_true")
    arguments = parser.parse_args()

    def measure(language, pairs, has_encoder):
        table = read_judged(arguments.judged, language)[:pairs]
        text = table.select("source", "target")
        ratio = (table["target"].str.len_chars() / table["source"].str.len_chars()).log()
        rivals = {"Bicleaner": -table["bicleaner"], "length ratio": (ratio - ratio.median()).abs()}
        if has_encoder:
            cosines = encode(text, arguments.cache / f"en-{language}.npy")
            text, rivals["LaBSE"] = text.hstack(scale_similarities(*cosines)), -cosines[0]
        return table.with_columns(**rivals), measure_pairs(text, LanguagePair("en", language))

    if arguments.refit:
        coefficients = {
            "plain": fit([measure(language, None, False) for language in FITTED], False),
            "with_encoder": fit([measure(language, ENCODED, True) for language in FITTED], True),
        }
        file = Path(faults.__file__).with_name("near_misses.json")
        file.write_text(json.dumps(coefficients, indent=2) + "\n")

    whole, encoded = {}, {}
    for language in HELD_OUT:
        table, measured = measure(language, None, False)
        whole[language] = table.with_columns(clean=judge_pairs(measured)["suspect"])
        table, measured = measure(language, ENCODED, True)
        without = judge_pairs(measure(language, ENCODED, False)[1])["suspect"]
        encoded[language] = table.with_columns(
            judge_pairs(measured)["suspect"].alias("clean --encoder"), clean=without
        )
    report(whole, ["clean", "Bicleaner", "length ratio"])
    report(encoded, ["clean --encoder", "LaBSE", "clean", "Bicleaner", "length ratio"])


if __name__ == "__main__":
    main()
