"""The last stage: from a language pair's shards to its map, figure and summary."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from memcart.ensemble.identity import Identity
from memcart.ensemble.rounds import Rounds
from memcart.ensemble.token_map import token_frames
from memcart.execution.bleu import sentence_bleu_signature
from memcart.execution.dataset import Dataset
from memcart.execution.scoring import measures_for
from memcart.maps.advice import stragglers, warnings_about
from memcart.maps.aggregate import aggregate
from memcart.maps.smoothing import smoothed
from memcart.maps.summary import forecast, highest, statistics, usable_scores
from memcart.maps.suspects import suspicion
from memcart.maps.table import (
    BLEU_PREFIX,
    COLUMNS,
    UNTUNED,
    map_frames,
    read_metadata,
    write_frames,
)
from memcart.maps.traits import traits_of
from memcart.maps.uncertainty import interval
from memcart.models.backend import Hardware
from memcart.storage.location import Location
from memcart.version import FORMAT_VERSION

Summary = dict[str, Any]


@dataclass(frozen=True)
class MapJob:
    rounds: Rounds
    identity: Identity
    failures: dict[int, str]
    dataset: Dataset
    further_columns: Location | None = None

    def existing(self) -> Summary | None:
        """The stored summary, if it and the other files are those that this job would make."""
        folder, provenance = self.rounds.folder, self._provenance()
        summary = folder.read_summary()
        if summary is None or not folder.figure.size():
            return None
        try:
            for table in folder.map, *[folder.token_map] * ("tokens" in provenance["measures"]):
                with table.open() as file:
                    if not _as_text(provenance).items() <= read_metadata(file).items():
                        return None
        except (OSError, pa.ArrowInvalid):
            return None
        return summary if provenance.items() <= summary.items() else None

    def __call__(self, _: Hardware) -> Summary:
        from memcart.report.figure import draw_map  # A driver never needs matplotlib.
        from memcart.report.style import save_png

        folder, provenance = self.rounds.folder, self._provenance()
        corpus, metadata = folder.corpus.read_table(), _as_text(provenance)
        scores = self._scores(corpus, "bleu" in provenance["measures"])
        with tempfile.TemporaryDirectory() as scratch:
            table, picture = Path(scratch, "table"), Path(scratch, "picture")
            if "tokens" in provenance["measures"]:
                write_frames(token_frames(self.rounds, self.dataset), metadata, table)
                folder.token_map.upload(table)
            else:
                folder.token_map.delete()  # It would be of other models than the map.
            frames = map_frames(folder.corpus, scores, folder.shards, self.further_columns)
            write_frames(frames, metadata, table)
            scores = usable_scores(scores, corpus)
            summary = self._summarise(scores, corpus, provenance)
            save_png(draw_map(scores, summary), picture, summary["signature"])
            folder.map.upload(table)
            folder.figure.upload(picture)
        folder.summary.write_json(summary)
        return summary

    def _provenance(self) -> Summary:
        """What the files are made from. A measure stays for as long as all models have it."""
        rounds = self.rounds
        return {
            "format_version": FORMAT_VERSION,
            "signature": self.identity.signature(rounds.folder.langs, len(rounds.checkpoints)),
            "measures": measures_for(rounds.have("bleu"), rounds.have("tokens")),
            "columns": COLUMNS,
            "further_columns": self.further_columns and self.further_columns.name,
            "rounds": rounds.numbers,
            "checkpoints": {str(model): files.hash for model, files in rounds.checkpoints.items()},
            "failures": {str(model): why for model, why in self.failures.items()},
        }

    def _scores(self, corpus: pa.Table, has_bleu: bool) -> pl.DataFrame:
        shards = range(len(self.rounds.folder.shards))
        scores = pl.concat(self._shard(shard, has_bleu) for shard in shards)
        traits, twins = traits_of(self.dataset.tokens.read_table()), corpus["pair_fingerprint"]
        return scores.with_columns(
            **interval(len(self.rounds.numbers)),
            cm_smoothed=smoothed(scores, traits, pl.Series(twins)),
        )

    def _shard(self, shard: int, has_bleu: bool) -> pl.DataFrame:
        likelihoods = list(self.rounds.of("likelihood", shard))
        suspect = suspicion(likelihoods, self.rounds.of("likelihood", shard, "decoy"))
        scores = aggregate(likelihoods).with_columns(suspect=suspect)
        if self.identity.vocabularies[self.rounds.folder.langs].has_untuned:
            file = self.rounds.folder.untuned_scores(self.dataset.tokeniser.name)[shard]
            untuned = pl.Series(UNTUNED, file.read_table()["score"])
            scores = scores.with_columns(untuned.cast(scores["tm"].dtype))
        if not has_bleu:
            return scores
        bleu = aggregate(self.rounds.of("bleu", shard)).drop("n_in", "n_out")
        return scores.hstack(bleu.select(pl.all().name.prefix(BLEU_PREFIX)))

    def _summarise(self, scores: pl.DataFrame, corpus: pa.Table, provenance: Summary) -> Summary:
        folder, models, figures = self.rounds.folder, self.rounds.checkpoints, statistics(scores)
        dropped = [
            f"Round {model // 2} is left out, because model {model} {why}."
            for model, why in self.failures.items()
        ]
        records = {model: folder.model(model).result() for model in models}
        held_out = {k: r.held_out["likelihood"] for k, r in records.items() if r and r.held_out}
        summary: Summary = {
            "langs": folder.langs,
            "pairs": len(scores),
            "set_aside": self.identity.design.corpora[folder.langs].set_aside,
            "models": len(models),
            **figures,
            "models_for_reliability": forecast(figures["reliability"]["cm"], len(models)),
            "warnings": dropped
            + stragglers(held_out)
            + warnings_about(figures, self.dataset.backend.score_ceiling),
            "notes": self.identity.vocabularies[folder.langs].notes,
            "most_memorised": highest("cm", scores, corpus),
            "most_suspect": highest("suspect", scores, corpus),
        }
        if UNTUNED in scores.columns:
            summary["mean_untuned"] = scores[UNTUNED].mean()
        if "bleu" in provenance["measures"]:
            signature = sentence_bleu_signature(self.dataset.target_language)
            summary["bleu"] = {"signature": signature, **statistics(scores, BLEU_PREFIX)}
        return summary | provenance


def _as_text(provenance: Summary) -> dict[str, str]:
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in provenance.items()}
