"""How well a classifier's map finds flipped labels, beside cleanlab on the same folds.

    python -m benchmarks.flipped_labels trec_train.tsv --out runs/flipped [the options of run]

It needs cleanlab. Both get the same out-of-fold probabilities, as a mean over the rounds.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from sklearn.metrics import average_precision_score, precision_recall_fscore_support, roc_auc_score

import memcart
from memcart.inference.models import RunModel
from memcart.models.backend import Hardware
from memcart.studies.noise import flip_labels_by_class


def held_out_probabilities(folder, table, labels):
    scores = memcart.load_scores(folder).filter(~pl.col("in_train"))
    sums = np.zeros((len(table), len(labels)))
    for (model,), held_out in scores.group_by("model"):
        trained = RunModel.at(f"{folder}/models/{model:03}").load(Hardware(threads=2))
        rows = held_out["line"].to_numpy() - 1
        sources = trained.source(table["source"].gather(rows).to_list()).to_pylist()
        sums[rows] += trained.model.predict(sources).exp().numpy()
    return sums / sums.sum(1, keepdims=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--share", type=float, default=0.15)
    arguments, of_run = parser.parse_known_args()
    texts, names = zip(*memcart.read_pairs(arguments.file, "source-target"), strict=True)
    labels, true = np.unique(names, return_inverse=True)
    given = flip_labels_by_class(true, len(labels), arguments.share, np.random.default_rng(1))
    arguments.out.mkdir(parents=True, exist_ok=True)
    noisy = arguments.out / "flipped.parquet"
    pl.DataFrame({"text": texts, "label": labels[given], "true": names}).write_parquet(noisy)
    memcart.command("run", noisy, "--name", "flipped", "--out", arguments.out, *of_run)

    table, is_flipped = memcart.load_map(arguments.out), given != true
    probabilities = held_out_probabilities(arguments.out / "flipped", table, labels)
    rankings = {name: table[name].to_numpy() for name in ("suspect", "cm")} | {
        f"cleanlab, {method}": -get_label_quality_scores(given, probabilities, method=method)
        for method in ("self_confidence", "normalized_margin")
    }
    flags = {
        "suspect > 0": rankings["suspect"] > 0,
        "cleanlab, find_label_issues": find_label_issues(given, probabilities, n_jobs=1),
    }
    print(f"\n{is_flipped.sum():,} of {len(given):,} labels are flipped ({is_flipped.mean():.3f})")
    for name, ranking in rankings.items():
        areas = (area(is_flipped, ranking) for area in (roc_auc_score, average_precision_score))
        print("{:30} AUC {:.3f}  average precision {:.3f}".format(name, *areas))
    for name, flagged in flags.items():
        figures = precision_recall_fscore_support(is_flipped, flagged, average="binary")[:3]
        print("{:30} precision {:.3f}  recall {:.3f}  F1 {:.3f}".format(name, *figures))


if __name__ == "__main__":
    main()
