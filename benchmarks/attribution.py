"""How well `memcart attribute` finds the pairs behind an output, beside BM25 over subwords.

    python -m benchmarks.attribution removal|planted|speed FILE... --langs en-de --out DIR

`removal` takes each method's top five pairs for held-out queries, trains without all of them, and
compares how far the queries' log-probability falls. `planted` mistranslates some words in 20 pairs
each, and counts those among the top ten. `speed` times the command. Each resumes.
"""

import argparse
import random
import re
import resource
import subprocess
import sys
import time
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse

import memcart
from memcart.analysis.attribution.cases import Case
from memcart.analysis.attribution.listing import TrainingPairs, list_pairs
from memcart.analysis.attribution.verification import Removal, score_without
from memcart.analysis.context import AnalysisContext
from memcart.analysis.loaded_map import LoadedMap
from memcart.api.arguments import parse_settings
from memcart.progress import Display

METHODS = "attribute", "BM25"
REMOVED, PLANTED, PLANTED_WORDS, QUERIES_PER_WORD = 5, 20, 10, 4
K1, B = 1.2, 0.75
CHEAP = {"training.max_updates": 11, "model.width": 8, "model.decoder_layers": 1}


def make_map(corpus, folder, options, **changes):
    if not (folder / options.langs / "summary.json").exists():
        memcart.run(
            corpus, langs=options.langs, out=folder, models=2, preset="tiny", settings=changes
        )
    map_ = LoadedMap.at(folder, None)
    return map_, TrainingPairs.read(map_.folder, map_.dataset)


def count_subwords(pairs, size):
    """A row for each pair, and a column for each subword of each side, without end tokens."""
    ids = [[*source[:-1], *(size + id_ for id_ in target[:-1])] for source, target in pairs]
    cells = np.repeat(range(len(ids)), list(map(len, ids))), np.concatenate(ids).astype(int)
    return sparse.csr_array((np.ones(len(cells[0])), cells), (len(ids), 2 * size))


def list_rows(method, map_, pairs, cases, top):
    """Each case's list of pairs, in which a pair is the rows of its twins."""
    tokeniser = map_.dataset.load_tokeniser()
    if method == "attribute":
        listed = pl.DataFrame(list_pairs(pairs, tokeniser, cases, top))
        return [listed.filter(case=case.number)["rows"].to_list() for case in cases]
    rows = ((row["source"] or [], row["target"] or []) for row in pairs.tokens.to_pylist())
    counts = count_subwords(rows, tokeniser.size).tocoo()
    lengths, holders = counts.sum(axis=1), np.bincount(counts.col)[counts.col]
    idf = np.log(1 + (len(lengths) - holders + 0.5) / (holders + 0.5))
    saturation = K1 * (1 - B + B * lengths[counts.row] / lengths.mean())
    counts.data = idf * counts.data * (K1 + 1) / (counts.data + saturation)
    queries = count_subwords((case.encode(tokeniser)[0] for case in cases), tokeniser.size)
    copies = np.ones(len(lengths))
    copies[pairs.usable] = np.bincount(pairs.groups)[pairs.groups]
    scores = (queries @ counts.T).toarray() / copies  # Twins are ranked by their mean.
    return [[list(rows) for _, rows in pairs.rank(of_case, top)] for of_case in scores]


def measure_removal(corpus, options):
    held_out, folder = corpus[: options.queries], options.out / "removal"
    map_, pairs = make_map(corpus[options.queries :][: options.pairs], folder, options)
    sources, outputs = zip(*held_out, strict=True)
    if options.own_outputs:
        outputs = memcart.translate(folder / options.langs / "models/000", sources)
    cases = [Case(n, *texts) for n, texts in enumerate(zip(sources, outputs, strict=True))]
    removed = {
        method: sorted(
            {row for of_case in list_rows(method, map_, pairs, cases, REMOVED) for twins in of_case
             for row in twins}
        )
        for method in METHODS
    }  # fmt: skip
    departing = sum(pairs.find_departure(case) is not None for case in cases)
    print(f"{departing} of {len(cases)} queries have a departure.")
    removals = {}
    for seed in range(options.seeds):
        control = np.random.default_rng(seed).permutation(pairs.usable)[: REMOVED * len(cases)]
        for arm, rows in (removed | {"random": control}).items():
            removals[f"{arm}, seed {seed + 1}"] = Removal(arm, rows, seed, cases)
    with AnalysisContext.open(map_, parse_settings(folder, None), Display()) as context:
        scores = score_without(context, pairs, removals)
    values = np.array(
        [
            scores.filter(arm=arm)["value"].to_numpy().reshape(options.seeds, -1)
            for arm in ("random", *METHODS)
        ]
    )
    report_falls(values, removed)


def report_falls(values, removed):
    """`values` is by arm, seed and query. The bootstrap draws queries, and each arm's seeds."""
    rng, (_, seeds, queries) = np.random.default_rng(0), values.shape
    draws = np.array(
        [
            [arm[rng.integers(seeds, size=seeds)][:, drawn].mean() for arm in values]
            for drawn in rng.integers(queries, size=(5000, queries))
        ]
    )
    means = np.vstack([values.mean(axis=(1, 2)), draws])
    falls = means[:, :1] - means[:, 1:]
    print(f"Mean log-probability by seed (random, {', '.join(METHODS)}):")
    print(values.mean(axis=2).round(3))
    names = [f"{method}, without {len(removed[method])} pairs" for method in METHODS]
    for name, found in zip([*names, "ratio"], [*falls.T, falls[:, 0] / falls[:, 1]], strict=True):
        low, high = np.percentile(found[1:], [2.5, 97.5])
        print(f"{name:32}{found[0]:.2f} ({low:.2f} to {high:.2f})")


def plant_mistranslations(corpus, is_made_up, holders):
    """Swap some words' translations for other words. Held-out pairs with the swap are the cases.

    `holders` is the range of the number of pairs that have a translation before it is swapped.
    """
    words = [[set(re.findall(r"\w{4,}", side)) for side in pair] for pair in corpus]
    sources, targets = (Counter(w for pair in words for w in pair[side]) for side in (0, 1))
    together = Counter(link for pair in words for link in product(*pair))
    links = sorted((s, t) for (s, t), n in together.items() if 4 * n > sources[s] + targets[t])
    others = sorted(word for word, count in targets.items() if 5 <= count <= 30)
    rng, planted, cases, used = random.Random(0), dict(enumerate(corpus)), [], set()
    for source, right in rng.sample(links, len(links)):
        rows = [n for n, (s, t) in enumerate(words) if source in s and right in t and n not in used]
        if len(rows) not in holders or len(cases) >= PLANTED_WORDS * QUERIES_PER_WORD:
            continue
        rows, wrong = rng.sample(rows, PLANTED + QUERIES_PER_WORD), rng.choice(others)
        if is_made_up:
            wrong = "".join(rng.choice("bdgklmprtz") + rng.choice("aeiou") for _ in range(3))
        used.update(rows)
        for n in rows:
            planted[n] = corpus[n][0], re.sub(rf"\b{right}\b", wrong, corpus[n][1])
        truth = {planted[n] for n in rows[:PLANTED]}
        for n in rows[PLANTED:]:
            cases.append((Case(n, *planted.pop(n), corpus[n][1]), Case(n, source, wrong), truth))
    return list(planted.values()), *zip(*cases, strict=True)


def measure_planted(corpus, options):
    fewest = PLANTED + QUERIES_PER_WORD
    for kind, (share, holders) in product(
        ["real", "made-up"],
        {"some": range(fewest, options.pairs), "most": range(fewest, 31)}.items(),
    ):
        print(f"A {kind} word, in {share} of the pairs with the right one:")
        planted = plant_mistranslations(corpus[: options.pairs], kind == "made-up", holders)
        count_planted(*planted, options.out / f"planted-{kind}-{share}", options)


def count_planted(corpus, contrasted, words, truths, folder, options):
    map_, pairs = make_map(corpus, folder, options, **CHEAP)
    sentences = [case._replace(instead=None) for case in contrasted]
    for method, name, cases in [
        ("attribute", "with --instead", contrasted),
        *product(METHODS, ["the whole output"], [sentences]),
        *product(METHODS, ["the word alone"], [words]),
    ]:
        found = np.array(
            [
                sum(corpus[twins[0]] in truth for twins in listed)
                for listed, truth in zip(
                    list_rows(method, map_, pairs, cases, 10), truths, strict=True
                )
            ]
        )
        print(
            f"{method + ', ' + name:30}{found.mean():.1f} of the top 10 are planted; "
            f"at least 8 in {(found >= 8).sum()} of {len(found)} cases"
        )


def measure_speed(corpus, options):
    folder, (source, output) = options.out / "speed", corpus[0]
    map_, pairs = make_map(corpus[options.queries :][: options.pairs], folder, options, **CHEAP)
    command = [sys.executable, "-m", "memcart", "attribute", folder]
    for _ in range(3):
        before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        subprocess.run(
            [*command, "--source", source, "--output", output], check=True, capture_output=True
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu = sum(after[:2]) - sum(before[:2])
        print(f"The command: {time.perf_counter() - began:.1f} s, {cpu:.1f} CPU seconds")
    cases = [Case(n, *texts) for n, texts in enumerate(corpus[: options.queries])]
    began = time.process_time()
    list_pairs(pairs, map_.dataset.load_tokeniser(), cases, 10)
    print(f"{len(cases)} cases together: {time.process_time() - began:.1f} CPU seconds")


def main():
    measures = {"removal": measure_removal, "planted": measure_planted, "speed": measure_speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--langs", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--pairs", type=int, default=4000)
    parser.add_argument("--queries", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--own-outputs", action="store_true", help="Instead of the references.")
    options = parser.parse_args()
    corpus = list(dict.fromkeys(filter(all, memcart.read_pairs(options.files, options.langs))))
    random.Random(1).shuffle(corpus)
    measures[options.measure](corpus, options)


if __name__ == "__main__":
    main()
