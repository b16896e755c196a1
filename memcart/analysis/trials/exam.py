"""Evaluation of trained models on a test set."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa

from memcart.analysis.harm.insertion import derailments, tendency, words_to_insert
from memcart.analysis.inputs import read_usable
from memcart.analysis.subject import Subject
from memcart.analysis.trials.comet import comet_scores, require_comet
from memcart.analysis.workshop import Made, Workshop
from memcart.ensemble.settings import Settings
from memcart.errors import require
from memcart.execution.bleu import bleu_and_chrf
from memcart.execution.display import Display
from memcart.execution.scoring import likelihood
from memcart.formatting import pluralise
from memcart.hashing import digest
from memcart.inference.trained import RunModel
from memcart.models.backend import Hardware
from memcart.storage.location import Location

_BEAM = 5
_MOST_PAIRS = 50_000


@dataclass(frozen=True)
class Exam:
    """A test set, with the settings for evaluating models on it."""

    pairs: pl.DataFrame
    language: str
    inserted: list[str]
    """The words that are inserted to test for hallucination under perturbation."""
    seen: int
    """The number of test pairs that were left out because their source occurs in training."""
    comet: str | None

    @classmethod
    def read(
        cls, subject: Subject, settings: Settings, comet: str | None, display: Display
    ) -> Self:
        """Read the corpus of `settings` as a test set, leaving out sources seen in training."""
        require(settings.corpus != (os.fspath(settings.out),), "Name a test set.")
        require(
            not subject.dataset.labels(), "This measures translations, but the map is of labels."
        )
        if comet is not None:
            require_comet(comet)
        test_settings = replace(settings, langs=(str(subject.folder.languages),))
        pairs = read_usable(test_settings, "The test set", display)[1]
        require(
            len(pairs) <= _MOST_PAIRS,
            f"The test set has {len(pairs):,} pairs, and each is translated dozens of times. "
            f"Take at most {_MOST_PAIRS:,}, as with --set sample=2000.",
        )
        if subject.is_focused:
            display.warn(
                "This map is focused. Only its mapped pairs are removed, selected or distilled, "
                "and every model also learns from the unchanged background."
            )
        trained_on = pl.concat([subject.sources, subject.read_background()["source_fingerprint"]])
        is_seen = pairs["source_fingerprint"].is_in(trained_on.implode())
        require(not is_seen.all(), "Every source of the test set occurs in training. Give another.")
        if seen := int(is_seen.sum()):
            display.warn(
                f"The sources of {pluralise(seen, 'test pair')} of {len(pairs):,} occur in "
                "training. They are left out, since their scores would reward memory."
            )
        pairs = pairs.filter(~is_seen)
        words = words_to_insert(subject.usable["source"])
        text = pairs["line", "source", "target"]
        return cls(text, subject.dataset.target_language, words, seen, comet)

    def names(self, analysis: str, *design: object) -> str:
        """Return a name with a hash of the experiment, so that each keeps its own results."""
        return f"{analysis}-{digest(design, self.pairs.rows(), self.comet)[:6]}"

    def sit(
        self, models: Mapping[str, Made], workshop: Workshop
    ) -> tuple[pl.DataFrame, dict[str, Any]]:
        """Evaluate the models, reusing stored results.

        Return a table with a row of measures for each `model`, and a description of the method.
        """
        key, outputs = (
            digest(self.pairs.rows(), self.inserted),
            workshop.subject.folder.extra / "outputs",
        )
        files = {
            k: outputs / m.model.checkpoint.name / f"test-{key}.json" for k, m in models.items()
        }
        undone = {str(file): name for name, file in files.items() if not file.read_json()}.values()
        works = {name: partial(self._take, models[name].model, files[name]) for name in undone}
        workshop.scheduler.gather("Translating the test set", works, uses_model=True)
        results = [file.read_json() for file in files.values()]
        table = pl.DataFrame([result["measures"] for result in results], infer_schema_length=None)
        if self.comet is not None:
            workshop.display.step("Running COMET")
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

    def _take(self, model: RunModel, out: Location, hardware: Hardware) -> None:
        trained = model.load(hardware)
        sources, targets = self.pairs["source"].to_list(), self.pairs["target"].to_list()
        ids = pa.table({"source": trained.source(sources), "target": trained.target(targets)})
        outputs = trained.translate(sources, _BEAM)
        measures, signatures = bleu_and_chrf(outputs, targets, self.language)
        more = {
            "log_probability": float(np.log(likelihood(trained.model, ids)).mean()),
            "insertion": tendency(derailments(trained.translate, self.pairs, self.inserted)),
        }
        out.write_json({"measures": measures | more, "signatures": signatures, "outputs": outputs})
