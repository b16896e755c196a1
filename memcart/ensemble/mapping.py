"""The last stage of a run, which turns the rounds' score shards into a map and its summary."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from memcart.cleaning.evidence import scale_held_out
from memcart.cleaning.labels import judge_labels
from memcart.cleaning.scorer import judge_text
from memcart.errors import RunError
from memcart.jobs.job import Job
from memcart.maps.advice import ScoreLevel, find_stragglers, judge, list_warnings
from memcart.maps.shared_noise import correct_errors, estimate_base_shares, variance_of_mean
from memcart.maps.smoothing import compute_token_features, smooth_cm
from memcart.maps.summary import (
    compute_statistics,
    count_reasons,
    forecast_models,
    list_top_pairs,
    select_usable_scores,
)
from memcart.maps.table import (
    BLEU_PREFIX,
    COLUMNS,
    REASON,
    UNTUNED,
    Round,
    aggregate,
    map_frames,
    read_metadata,
    read_signed_metadata,
    token_scores,
    write_frames,
)
from memcart.maps.uncertainty import interval
from memcart.modelling.bleu import sentence_bleu_signature
from memcart.modelling.dataset import Dataset, spread
from memcart.modelling.scoring import Measure, measures_for
from memcart.models.backend import Hardware, LocatingTokeniser
from memcart.progress import Display
from memcart.results.identity import Identity
from memcart.results.members import base_of_round
from memcart.results.run_folder import MapFolder, Summary
from memcart.storage.location import Bundle, Location
from memcart.storage.outputs import is_intact_png, may_be_figure, require_replaceable
from memcart.version import FORMAT_VERSION

BaseShares = dict[str, dict[str, float]]
"""For each measure and score, the share of a round's noise that comes from its base model."""

_PAIRS_AT_ONCE = 20_000
_SPANS = pa.list_(pa.struct({"start": pa.int32(), "end": pa.int32()}))
_MIN_SCORE = 1e-30


@dataclass(frozen=True)
class Rounds:
    """The complete rounds of a language pair. A round is two models with complementary halves."""

    folder: MapFolder
    checkpoints: dict[int, Bundle]
    """The checkpoints by model number, for complete rounds only."""

    @property
    def numbers(self) -> list[int]:
        return sorted({model // 2 for model in self.checkpoints})

    def have(self, measure: Measure) -> bool:
        """Return whether every model has all its score shards for `measure`."""
        return all(
            shard.holds_table()
            for model, checkpoint in self.checkpoints.items()
            for shard in self.folder.scores(model, checkpoint, measure)
        )

    def of(self, measure: Measure, shard: int, column: str = "score") -> Iterator[Round]:
        """Yield each round's split and the scores of its two models, for one shard."""
        rows = self.folder.shards[shard]
        for round_ in self.numbers:
            split = self.folder.split(round_).read_table().slice(rows.start, len(rows))
            tables = (self._read(2 * round_ + n, measure, shard, split["line"]) for n in (0, 1))
            yield Round(pl.Series(split["half"]), *(pl.Series(table[column]) for table in tables))

    @property
    def bases(self) -> list[int]:
        """The base model of each round.

        Without base models, each round gets a number of its own.
        """
        return [base_of_round(n) for n in self.numbers] if self.folder.has_bases else self.numbers

    def estimate_base_shares(self, measure: Measure) -> dict[str, float]:
        shards = (self.of(measure, shard) for shard in range(len(self.folder.shards)))
        return estimate_base_shares(shards, self.bases)

    def correct_errors(self, scores: pl.DataFrame, base_shares: dict[str, float]) -> pl.DataFrame:
        """Widen the standard errors for the noise that rounds with the same base model share."""
        return correct_errors(scores, self.bases, base_shares) if self.folder.has_bases else scores

    def measure_level(self, dataset: Dataset) -> ScoreLevel:
        """Measure the overall level of the scores, without making a map."""
        shards = range(len(self.folder.shards))
        scores = pl.concat(aggregate(self.of("likelihood", n)).select("tm", "gs") for n in shards)
        files = self.folder.untuned_scores(dataset.tokeniser.name)
        untuned = None
        if files[0].exists():
            untuned = pc.mean(pa.concat_tables(f.read_table() for f in files)["score"]).as_py()
        mean_tm, median_gs = scores.select(pl.mean("tm"), pl.median("gs")).row(0)
        return ScoreLevel(mean_tm, median_gs, untuned, dataset.chance_score())

    def average_held_out(self, column: str, in_logs: bool) -> pl.Series:
        """Average a column, or its logarithm, over the models that did not train on each pair."""
        value = pl.all().clip(_MIN_SCORE).log() if in_logs else pl.all()
        means = []
        for shard in range(len(self.folder.shards)):
            held_out = pl.select(
                pl.when(half == 0).then(second).otherwise(first).alias(str(number))
                for number, (half, first, second) in enumerate(self.of("likelihood", shard, column))
            )
            means.append(held_out.cast(pl.Float64).select(value).mean_horizontal())
        return pl.concat(means)

    def _read(self, model: int, measure: Measure, shard: int, lines: pa.Array) -> pa.Table:
        """Read a score shard.

        Its lines are sorted, so checking the first and last identifies it.
        """
        file = self.folder.scores(model, self.checkpoints[model], measure)[shard]
        table = file.read_table()
        if len(table) != len(lines) or any(table["line"][end] != lines[end] for end in (0, -1)):
            raise RunError(f"{file} holds the wrong lines. Delete it and run the command again.")
        return table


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
            scores = select_usable_scores(scores, corpus)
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
        folder, models, figures = (
            self.rounds.folder,
            self.rounds.checkpoints,
            compute_statistics(scores),
        )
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
            "most_memorised": list_top_pairs("cm", scores, corpus),
            "suspects": count_reasons(scores[REASON]),
            "most_suspect": list_top_pairs("suspect", scores.filter(pl.col("suspect") > 0), corpus),
            "recipe": folder.design.recipes[folder.langs],
        }
        if f"{BLEU_PREFIX}cm" in scores.columns:
            signature = sentence_bleu_signature(self.dataset.target_language)
            summary["bleu"] = {"signature": signature, **compute_statistics(scores, BLEU_PREFIX)}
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

        return forecast_models(
            reliability, len(self.rounds.checkpoints), variance if base_share else None
        )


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


def find_suspects(rounds: Rounds, dataset: Dataset) -> pl.DataFrame:
    """Return a map's `suspect` and its reason, which is null for a pair that is likelier good."""
    corpus = pl.DataFrame(
        rounds.folder.corpus.read_table().select(["source", "target", "set_aside"])
    )
    is_usable = corpus["set_aside"].is_null()
    pairs = corpus.drop("set_aside").filter(is_usable)
    judged = judge_with_models(pairs, is_usable, rounds, dataset)
    reason = pl.when(pl.col("suspect") > 0).then("reason")
    return spread_rows(judged.select("suspect", reason.alias(REASON)), is_usable)


def judge_with_models(
    pairs: pl.DataFrame,
    is_usable: pl.Series,
    rounds: Rounds,
    dataset: Dataset,
    display: Display | None = None,
) -> pl.DataFrame:
    """Return `suspect` and `reason` for a run's usable pairs, with its held-out models' evidence.

    A low GS alone cannot distinguish a wrong target from a difficult one. Those models therefore
    also score the target given an unrelated source, called a decoy, and the target's difficulty
    cancels out in the difference. A classifier's decoy score is that of the likeliest other label.
    """
    labels = dataset.labels()
    score, decoy = (
        rounds.average_held_out(column, in_logs=not labels).filter(is_usable)
        for column in ("score", "decoy")
    )
    if labels:
        if decoy.n_unique() == 1:  # Stored scores may hold the chance level in its place.
            decoy = 1 - score
        return judge_labels(score.to_numpy(), decoy.to_numpy(), len(labels))
    pairs = pairs.hstack(scale_held_out(decoy - score, pairs["target"]))
    return judge_text(pairs, rounds.folder.languages, display)


def spread_rows(rows: pl.DataFrame, mask: pl.Series) -> pl.DataFrame:
    """Put the rows where the mask is true, and nulls elsewhere."""
    index = pl.select(pl.when(mask).then(mask.cum_sum() - 1)).to_series()
    return rows.select(pl.all().gather(index))
