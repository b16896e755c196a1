"""A 40-model map of the demo's corpus through `ray job submit`, and a check of its reliability."""

import time
from itertools import combinations

import numpy as np
import polars as pl

import memcart
from benchmarks.harness import job_cluster
from memcart.corpus.pretix import fetch_wheel, read_messages
from memcart.storage.location import Location
from tests.services import finish

CORPUS, OUT = "s3://maps/pretix.en-nl.tsv", "s3://maps/demo"


def cm_of(models):
    signed = pl.when("in_train").then("likelihood").otherwise(-pl.col("likelihood"))
    scores = memcart.load_scores(OUT, models=models)
    return scores.group_by("line").agg(cm=2 * signed.mean()).sort("line")["cm"]


def main():
    text = "".join(f"{source}\t{target}\n" for source, target in read_messages(fetch_wheel()))
    with job_cluster() as cluster:
        with Location.of(CORPUS).publishing() as draft:
            draft.write_text(text, encoding="utf-8")
        began = time.monotonic()
        print(finish(cluster.submit(CORPUS, "--out", OUT, "--preset=tiny", "--models=40")))
        print(f"From submission to the job's end: {time.monotonic() - began:.0f} s")
        maps = [cm_of(range(first, first + 8)) for first in range(0, 40, 8)]
        found = [np.corrcoef(first, second)[0, 1] for first, second in combinations(maps, 2)]
        print(f"Disjoint maps of 8 models correlate at {min(found):.3f} to {max(found):.3f}")


if __name__ == "__main__":
    main()
