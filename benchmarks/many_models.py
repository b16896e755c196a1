"""200 `smoke` models through one job: are all in MLflow, and what does scheduling cost?

Its argument is a corpus pattern for five language pairs, such as 'corpus/{src}-{tgt}.tsv.gz'.
"""

import os
import sys
import time
from collections import Counter
from pathlib import Path

from ray.util.state import list_tasks

from benchmarks.harness import job_cluster
from tests.helpers import mlflow_runs
from tests.services import finish

LANGS, MODELS = "en-nl,en-de,en-fr,en-es,en-it", 200


def main(corpus):
    with job_cluster() as cluster:
        began = time.monotonic()
        options = "--langs", LANGS, "--out=s3://maps/many", "--preset=smoke", "--models=40"
        print(finish(cluster.submit(Path(corpus).resolve(), *options)))
        print(f"From submission to the job's end: {time.monotonic() - began:.0f} s")

        runs = mlflow_runs(os.environ["MLFLOW_TRACKING_URI"])[1].values()
        print("In MLflow:", Counter((r.data.tags["memcart.level"], r.info.status) for r in runs))
        print(
            "With a loss and a BLEU:",
            sum({"loss", "held_out_bleu"} < {*r.data.metrics} for r in runs),
        )

        tasks = list_tasks(cluster.dashboard, limit=10_000, detail=True)
        spans = [(t.start_time_ms / 1e3, t.end_time_ms / 1e3) for t in tasks if " model " in t.name]
        whole = (max(end for _, end in spans) - min(start for start, _ in spans)) * os.cpu_count()
        busy = sum(end - start for start, end in spans)
        print(
            f"{len(spans)} tasks. For each model, a CPU spent {busy / MODELS:.3f} s in tasks and "
            f"{(whole - busy) / MODELS:.3f} s between them ({1 - busy / whole:.1%})"
        )


if __name__ == "__main__":
    main(sys.argv[1])
