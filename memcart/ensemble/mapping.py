"""The last stage: from a language pair's shards to its map, figure and summary."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from memcart.ensemble.folder import PairFolder
from memcart.ensemble.identity import Identity
from memcart.errors import RunError
from memcart.execution.bleu import sentence_bleu_signature
from memcart.execution.scoring import Measure
from memcart.maps.advice import stragglers, warnings_about
from memcart.maps.aggregate import Round
from memcart.maps.summary import most_memorised, statistics, usable_scores
from memcart.maps.table import BLEU_PREFIX, Shard, read_metadata, write_map
from memcart.models.backend import Hardware
from memcart.storage.bundle import Bundle
from memcart.storage.location import Location
from memcart.version import FORMAT_VERSION
from memcart.wording import counted

Summary = dict[str, Any]


@dataclass(frozen=True)
class MapJob:
    folder: PairFolder
    identity: Identity
    checkpoints: dict[int, Bundle]
    """By model, for whole rounds only."""
    failures: dict[int, str]
    score_ceiling: float

    def existing(self) -> Summary | None:
        """The stored summary, if it, the map and the figure are those that this job would make."""
        summary, provenance = self.folder.summary.read_json(), self._provenance()
        if not isinstance(summary, dict) or not self.folder.figure.size():
            return None
        try:
            with self.folder.map.open() as file:
                is_same_map = _as_text(provenance).items() <= read_metadata(file).items()
        except (OSError, pa.ArrowInvalid):
            return None
        return summary if is_same_map and provenance.items() <= summary.items() else None

    def __call__(self, _: Hardware) -> Summary:
        from memcart.report.figure import draw_map, save_png  # A driver never needs matplotlib.

        folder, provenance = self.folder, self._provenance()
        corpus, has_bleu = folder.corpus.read_table(), "bleu" in provenance["measures"]
        shards = (
            Shard(rows, self.rounds("likelihood", n), self.rounds("bleu", n) if has_bleu else None)
            for n, rows in enumerate(folder.shards)
        )
        with tempfile.TemporaryDirectory() as scratch:
            table, picture = Path(scratch, "map.parquet"), Path(scratch, "map.png")
            write_map(folder.corpus, shards, _as_text(provenance), table)
            scores = usable_scores(table, corpus)
            summary = self._summarise(scores, corpus, provenance)
            title = f"Memorisation map, {folder.langs}"
            figure = draw_map(scores, title, self._caption(summary), summary["signature"])
            save_png(figure, picture, summary["signature"])
            folder.map.upload(table)
            folder.figure.upload(picture)
        folder.summary.write_json(summary)
        return summary

    def _provenance(self) -> Summary:
        """What the files are made from. BLEU stays in the map for as long as all models have it."""
        has_bleu = all(
            shard.holds_table()
            for model, checkpoint in self.checkpoints.items()
            for shard in self.folder.scores(model, checkpoint, "bleu")
        )
        return {
            "format_version": FORMAT_VERSION,
            "signature": self.identity.signature(self.folder.langs, len(self.checkpoints)),
            "measures": ["likelihood", "bleu"] if has_bleu else ["likelihood"],
            "rounds": sorted({model // 2 for model in self.checkpoints}),
            "checkpoints": {str(model): files.hash for model, files in self.checkpoints.items()},
            "failures": {str(model): why for model, why in self.failures.items()},
        }

    def rounds(self, measure: Measure, shard: int) -> Iterator[Round]:
        rows = self.folder.shards[shard]
        for round_ in sorted({model // 2 for model in self.checkpoints}):
            half = self.folder.split(round_).read_table()["half"].slice(rows.start, len(rows))
            first, second = (
                _scores(self.folder.scores(model, self.checkpoints[model], measure)[shard], rows)
                for model in (2 * round_, 2 * round_ + 1)
            )
            yield Round(pl.Series(half), first, second)

    def _summarise(self, scores: pl.DataFrame, corpus: pa.Table, provenance: Summary) -> Summary:
        langs, figures = self.folder.langs, statistics(scores)
        dropped = [
            f"Round {model // 2} is left out, because model {model} {why}."
            for model, why in self.failures.items()
        ]
        records = {model: self.folder.model(model).result() for model in self.checkpoints}
        held_out = {k: r.held_out["likelihood"] for k, r in records.items() if r and r.held_out}
        summary: Summary = {
            "langs": langs,
            "pairs": len(scores),
            "set_aside": self.identity.design.corpora[langs].set_aside,
            "models": len(self.checkpoints),
            **figures,
            "warnings": dropped
            + stragglers(held_out)
            + warnings_about(figures, self.score_ceiling),
            "notes": self.identity.vocabularies[langs].notes,
            "most_memorised": most_memorised(scores, corpus),
        }
        if "bleu" in provenance["measures"]:
            signature = sentence_bleu_signature(langs.partition("-")[2])
            summary["bleu"] = {"signature": signature, **statistics(scores, BLEU_PREFIX)}
        return summary | provenance

    def _caption(self, summary: Summary) -> str:
        reliability = summary["reliability"]["cm"]
        return (
            f"{counted(summary['pairs'], 'pair')}, {summary['models']} models, preset "
            f"{self.identity.design.preset}. Mean TM {summary['mean']['tm']:.2f}, "
            f"GS {summary['mean']['gs']:.2f}, CM {summary['mean']['cm']:.2f}."
            + ("" if reliability is None else f" CM reliability {reliability:.2f}.")
        )


def _scores(shard: Location, rows: range) -> pl.Series:
    """A shard's lines are consecutive, so its ends tell whether it is the right one."""
    table = shard.read_table()
    lines = table["line"]
    if len(lines) != len(rows) or (lines[0].as_py(), lines[-1].as_py()) != (rows[0] + 1, rows.stop):
        raise RunError(f"{shard} holds the wrong lines. Delete it and run the command again.")
    return pl.Series(table["score"])


def _as_text(provenance: Summary) -> dict[str, str]:
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in provenance.items()}
