"""Evaluation of trained models on a test set."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa

from memcart.analysis.audit.insertion import (
    find_hallucinations,
    hallucination_rate,
    words_to_insert,
)
from memcart.analysis.context import AnalysisContext, TrainedModel
from memcart.analysis.inputs import read_usable
from memcart.analysis.loaded_map import LoadedMap
from memcart.analysis.trials.comet import comet_scores, require_comet
from memcart.config import Settings
from memcart.errors import require
from memcart.formatting import pluralise
from memcart.hashing import digest
from memcart.inference.models import RunModel
from memcart.jobs.job import ModelFunctionJob
from memcart.modelling.bleu import bleu_and_chrf
from memcart.modelling.scoring import likelihood
from memcart.models.backend import Hardware
from memcart.progress import Display
from memcart.storage.location import Location

_BEAM = 5
_MOST_PAIRS = 50_000


@dataclass(frozen=True)
class TestSet:
    """A test set, with the settings for evaluating models on it."""

    pairs: pl.DataFrame
    language: str
    inserted: list[str]
    """The words that are inserted to test for hallucination under perturbation."""
    seen: int
    """The number of test pairs that were left out because their source occurs in training."""
    comet: str | None

    @classmethod
    def read(cls, map_: LoadedMap, settings: Settings, comet: str | None, display: Display) -> Self:
        """Read the corpus of `settings` as a test set, leaving out sources seen in training."""
        require(settings.corpus != (os.fspath(settings.out),), "Name a test set.")
        require(
            not map_.dataset.labels(), "This measures translations, but the map's models classify."
        )
        if comet is not None:
            require_comet(comet)
        test_settings = replace(settings, langs=(str(map_.folder.languages),))
        pairs = read_usable(test_settings, "The test set", display)[1]
        require(
            len(pairs) <= _MOST_PAIRS,
            f"The test set has {len(pairs):,} pairs, and each is translated dozens of times. "
            f"Take at most {_MOST_PAIRS:,}, as with --set sample=2000.",
        )
        if map_.is_focused:
            display.warn(
                "This map is focused. Only its mapped pairs are removed, selected or distilled, "
                "and every model also learns from the unchanged background."
            )
        trained_on = pl.concat([map_.sources, map_.read_background()["source_fingerprint"]])
        is_seen = pairs["source_fingerprint"].is_in(trained_on.implode())
        require(not is_seen.all(), "Every source of the test set occurs in training. Give another.")
        if seen := int(is_seen.sum()):
            display.warn(
                f"The sources of {pluralise(seen, 'test pair')} of {len(pairs):,} occur in "
                "training. They are left out, since their scores would reward memory."
            )
        pairs = pairs.filter(~is_seen)
        words = words_to_insert(map_.usable["source"])
        text = pairs["line", "source", "target"]
        return cls(text, map_.dataset.target_language, words, seen, comet)

    def name_experiment(self, analysis: str, *design: object) -> str:
        """Return a name with a hash of the experiment, so that each keeps its own results."""
        return f"{analysis}-{digest(design, self.pairs.rows(), self.comet)[:6]}"

    def evaluate(
        self, models: Mapping[str, TrainedModel], context: AnalysisContext
    ) -> tuple[pl.DataFrame, dict[str, Any]]:
        """Evaluate the models, reusing stored results.

        Return a table with a row of measures for each `model`, and a description of the method.
        """
        key, outputs = (
            digest(self.pairs.rows(), self.inserted),
            context.map_.folder.extra / "outputs",
        )
        files = {
            k: outputs / m.model.checkpoint.name / f"test-{key}.json" for k, m in models.items()
        }
        jobs = {
            name: ModelFunctionJob(self._evaluate_model, models[name].model, file, output=file)
            for name, file in files.items()
        }
        context.runner.run("Translating the test set", jobs)
        results = [file.read_json() for file in files.values()]
        table = pl.DataFrame([result["measures"] for result in results], infer_schema_length=None)
        if self.comet is not None:
            context.display.step("Running COMET")
            scores = comet_scores(self.comet, self.pairs, [result["outputs"] for result in results])
            table = table.with_columns(comet=pl.Series(scores))
        method = {
            "pairs": len(self.pairs),
            "in_training": self.seen,
            "inserted": self.inserted,
            "signatures": results[0]["signatures"],
        }
        folders = [str(trained.model.checkpoint.parent) for trained in models.values()]
        named = pl.DataFrame({"model": list(models), "folder": folders})
        return named.hstack(table.cast(pl.Float64)), method

    def _evaluate_model(self, model: RunModel, out: Location, hardware: Hardware) -> None:
        trained = model.load(hardware)
        sources, targets = self.pairs["source"].to_list(), self.pairs["target"].to_list()
        ids = pa.table({"source": trained.source(sources), "target": trained.target(targets)})
        outputs = trained.translate(sources, _BEAM)
        measures, signatures = bleu_and_chrf(outputs, targets, self.language)
        more = {
            "log_probability": float(np.log(likelihood(trained.model, ids)).mean()),
            "insertion": hallucination_rate(
                find_hallucinations(trained.translate, self.pairs, self.inserted)
            ),
        }
        out.write_json({"measures": measures | more, "signatures": signatures, "outputs": outputs})
