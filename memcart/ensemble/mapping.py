"""The last stage of a run, which turns score shards into a map, a figure and a summary."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import polars as pl
import pyarrow as pa

from memcart.ensemble.rounds import Rounds
from memcart.ensemble.suspects import find_suspects
from memcart.errors import RunError
from memcart.jobs.job import Job
from memcart.maps.advice import find_stragglers, judge, list_warnings
from memcart.maps.aggregate import Round, aggregate
from memcart.maps.shared_noise import variance_of_mean
from memcart.maps.smoothing import smooth_cm
from memcart.maps.summary import count_reasons, forecast, statistics, top_pairs, usable_scores
from memcart.maps.table import (
    BLEU_PREFIX,
    COLUMNS,
    REASON,
    UNTUNED,
    map_frames,
    read_metadata,
    read_signed_metadata,
    write_frames,
)
from memcart.maps.token_features import compute_token_features
from memcart.maps.tokens import token_scores
from memcart.maps.uncertainty import interval
from memcart.modelling.bleu import sentence_bleu_signature
from memcart.modelling.dataset import Dataset, spread
from memcart.modelling.scoring import measures_for
from memcart.models.backend import Hardware, LocatingTokeniser
from memcart.results.identity import Identity
from memcart.results.members import base_of_round
from memcart.results.run_folder import Summary
from memcart.storage.location import Location
from memcart.storage.outputs import (
    is_intact_png,
    may_be_figure,
    require_replaceable,
)
from memcart.version import FORMAT_VERSION

BaseShares = dict[str, dict[str, float]]
"""For each measure and score, the share of a round's noise that comes from its base model."""

_PAIRS_AT_ONCE = 20_000
_SPANS = pa.list_(pa.struct({"start": pa.int32(), "end": pa.int32()}))


@dataclass(frozen=True)
class MapJob(Job):
    """A job that writes the map, figure and summary of one language pair."""

    uses_model = False

    rounds: Rounds
    identity: Identity
    failures: dict[int, str]
    """The reason that each left-out model failed, by model number."""
    dataset: Dataset
    extra_columns: Location | None = None

    def is_done(self) -> bool:
        """Return whether the stored summary and the other files are what this job would make."""
        folder, provenance = self.rounds.folder, self._provenance()
        summary = folder.read_summary()
        if summary is None or not provenance.items() <= summary.items():
            return False
        tables = folder.map_tables(provenance["measures"])
        are_current = (
            _as_text(provenance).items() <= read_signed_metadata(t).items() for t in tables
        )
        return is_intact_png(folder.figure) and all(are_current)

    def run(self, hardware: Hardware) -> None:
        # Import here, since a driver never needs matplotlib.
        from memcart.report.figure import draw_map
        from memcart.report.style import save_png

        folder, provenance = self.rounds.folder, self._provenance()
        require_replaceable(folder.map_tables(provenance["measures"]), _may_be_map)
        require_replaceable([folder.figure], may_be_figure)
        corpus, metadata = folder.corpus.read_table(), _as_text(provenance)
        base_shares = {
            measure: self.rounds.estimate_base_shares(measure)
            for measure in provenance["measures"]
            if measure != "tokens"
        }
        scores = self._scores(corpus, base_shares)
        with tempfile.TemporaryDirectory() as scratch:
            table, picture = Path(scratch, "table"), Path(scratch, "picture")
            if "tokens" in provenance["measures"]:
                tokens = token_frames(self.rounds, self.dataset, base_shares["likelihood"])
                write_frames(tokens, metadata, table)
                folder.token_map.upload(table, checksum=True)
            elif read_signed_metadata(folder.token_map):
                folder.token_map.delete()  # It was made from other models than this map.
            frames = map_frames(folder.corpus, scores, folder.shards, self.extra_columns)
            write_frames(frames, metadata, table)
            scores = usable_scores(scores, corpus)
            summary = self._summarise(scores, corpus, base_shares["likelihood"]) | provenance
            save_png(draw_map(scores, summary), picture, summary["signature"])
            folder.map.upload(table, checksum=True)
            folder.figure.upload(picture)
        folder.mark_stale_analyses(summary["signature"])
        folder.summary.write_json(summary)

    def _provenance(self) -> Summary:
        """Describe what the files are made from. A measure is included if all models have it."""
        rounds = self.rounds
        return {
            "format_version": FORMAT_VERSION,
            "signature": self.identity.signature(rounds.folder.langs, len(rounds.checkpoints)),
            "measures": measures_for(rounds.have("bleu"), rounds.have("tokens")),
            "columns": COLUMNS,
            "further_columns": self.extra_columns and self.extra_columns.name,
            "rounds": rounds.numbers,
            "checkpoints": {str(model): files.hash for model, files in rounds.checkpoints.items()},
            "failures": {str(model): why for model, why in self.failures.items()},
        }

    def _scores(self, corpus: pa.Table, base_shares: BaseShares) -> pl.DataFrame:
        shards = range(len(self.rounds.folder.shards))
        scores = pl.concat(self._shard(shard, base_shares) for shard in shards)
        traits, twins = (
            compute_token_features(self.dataset.tokens.read_table()),
            corpus["pair_fingerprint"],
        )
        return scores.hstack(find_suspects(self.rounds, self.dataset)).with_columns(
            **interval(len(self.rounds.numbers)),
            cm_smoothed=smooth_cm(scores, traits, pl.Series(twins)),
        )

    def _shard(self, shard: int, base_shares: BaseShares) -> pl.DataFrame:
        scores = aggregate(self.rounds.of("likelihood", shard))
        scores = self.rounds.correct_errors(scores, base_shares["likelihood"])
        if self.identity.vocabularies[self.rounds.folder.langs].has_untuned:
            file = self.rounds.folder.untuned_scores(self.dataset.tokeniser.name)[shard]
            untuned = pl.Series(UNTUNED, file.read_table()["score"])
            scores = scores.with_columns(untuned.cast(scores["tm"].dtype))
        if "bleu" not in base_shares:
            return scores
        bleu = aggregate(self.rounds.of("bleu", shard)).drop("n_in", "n_out")
        bleu = self.rounds.correct_errors(bleu, base_shares["bleu"])
        return scores.hstack(bleu.select(pl.all().name.prefix(BLEU_PREFIX)))

    def _summarise(
        self, scores: pl.DataFrame, corpus: pa.Table, base_shares: dict[str, float]
    ) -> Summary:
        folder, models, figures = self.rounds.folder, self.rounds.checkpoints, statistics(scores)
        dropped = [
            f"Round {model // 2} is left out, because model {model} {why}."
            for model, why in self.failures.items()
        ]
        records = {model: folder.model(model).result() for model in models}
        held_out = {k: r.held_out["likelihood"] for k, r in records.items() if r and r.held_out}
        untuned = {"mean_untuned": scores[UNTUNED].mean()} if UNTUNED in scores.columns else {}
        verdict = judge(figures | untuned, folder.run_facts, self.dataset.chance_score())
        flaws = list_warnings(figures, self.dataset.backend.score_ceiling)
        summary: Summary = {
            "langs": folder.langs,
            **verdict,
            "pairs": len(scores),
            "set_aside": folder.design.corpora[folder.langs].set_aside,
            "models": len(models),
            "focus": self._describe_focus(base_shares),
            **figures,
            **untuned,
            "models_for_reliability": self._forecast(
                figures["reliability"]["cm"], base_shares["cm"]
            ),
            "warnings": dropped + find_stragglers(held_out) + (flaws if verdict["usable"] else []),
            "notes": self.identity.vocabularies[folder.langs].notes,
            "most_memorised": top_pairs("cm", scores, corpus),
            "suspects": count_reasons(scores[REASON]),
            "most_suspect": top_pairs("suspect", scores.filter(pl.col("suspect") > 0), corpus),
            "recipe": folder.design.recipes[folder.langs],
        }
        if f"{BLEU_PREFIX}cm" in scores.columns:
            signature = sentence_bleu_signature(self.dataset.target_language)
            summary["bleu"] = {"signature": signature, **statistics(scores, BLEU_PREFIX)}
        return summary

    def _describe_focus(self, base_shares: dict[str, float]) -> Summary | None:
        design, langs = self.rounds.folder.design, self.rounds.folder.langs
        if langs not in design.backgrounds:
            return None
        continuation = design.continuations.get(langs)
        return {
            "background_pairs": design.backgrounds[langs].pairs,
            "bases": len(set(self.rounds.bases)) if continuation else 0,
            "continuation": continuation and asdict(continuation),
            "base_share_of_noise": continuation and base_shares,
        }

    def _forecast(self, reliability: float | None, base_share: float) -> dict[str, int | None]:
        def variance(rounds: int) -> float:
            return variance_of_mean([base_of_round(n) for n in range(rounds)], base_share)

        return forecast(reliability, len(self.rounds.checkpoints), variance if base_share else None)


def _may_be_map(file: Location) -> bool:
    try:
        with file.open_checked() as opened:
            return "signature" in read_metadata(opened)
    except (OSError, ValueError):
        return True  # It is damaged.


def _as_text(provenance: Summary) -> dict[str, str]:
    return {k: v if isinstance(v, str) else json.dumps(v) for k, v in provenance.items()}


def token_frames(
    rounds: Rounds, dataset: Dataset, base_shares: dict[str, float]
) -> Iterator[pl.DataFrame]:
    """Yield the token scores in batches. Errors are corrected with whole pairs' `base_shares`."""
    tokeniser, folder = dataset.load_tokeniser(), rounds.folder
    assert isinstance(tokeniser, LocatingTokeniser)
    for shard, rows in enumerate(folder.shards):
        scored = list(rounds.of("tokens", shard))
        text = folder.corpus.read_table().slice(rows.start, len(rows))
        for start in range(0, len(rows), _PAIRS_AT_ONCE):
            batch = [Round(*(c.slice(start, _PAIRS_AT_ONCE) for c in round_)) for round_ in scored]
            pairs = _add_spans(text.slice(start, _PAIRS_AT_ONCE), tokeniser)
            if not pairs["spans"].list.len().equals(batch[0].first.list.len()):
                raise RunError(
                    "The tokeniser's `spans` must give one span for each id of `encode`."
                )
            yield rounds.correct_errors(token_scores(pairs, batch), base_shares)


def _add_spans(pairs: pa.Table, tokeniser: LocatingTokeniser) -> pl.DataFrame:
    usable = pairs["set_aside"].is_null()
    spans = pa.array(tokeniser.spans(pairs["target"].filter(usable).to_pylist()), _SPANS)
    return pl.DataFrame(
        pairs.select(["line", "target"]).append_column("spans", spread(spans, usable))
    )
