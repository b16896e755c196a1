"""The analysis of a model's internals: fitting CCA, measuring, probing and erasing, in order."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from memcart.inference.models import ModelRef
from memcart.studies.context import JobSpec, Result, StudyContext
from memcart.studies.idioms import figures, results
from memcart.studies.idioms.labels import Keywords
from memcart.studies.idioms.measures import ATTENTION, SIMILARITY, as_table, fit_yardsticks, observe
from memcart.studies.idioms.positions import AnnotatedSentence
from memcart.studies.idioms.probing import LEFT_OUT, Erasure, ProbeTask, erase, probe
from memcart.studies.idioms.results import CONTRASTS, FIGURATIVE, PARAPHRASED
from memcart.studies.pipeline import StudyResults

_SENTENCES_PER_JOB = 500
_ERASED_LABELS = {"paraphrase": PARAPHRASED, "frequency": pl.col("frequent")}
_TOO_FEW = "Each of the two groups of sentences must occur in three of the five folds of idioms."


@dataclass(frozen=True)
class InternalsSettings:
    """The model to analyse, and the settings for CCA and for erasure."""

    name: str
    model: ModelRef
    cca_sentences: pl.DataFrame
    """The sentences on which CCA is fitted. If there are none, CCA is left out."""
    layers: tuple[int, ...]
    """The encoder layers at which directions are erased; 0 is the embeddings."""
    directions: int
    """The number of directions to erase in each layer."""


class InternalsAnalysis:
    """The analysis of one model's internals on the labelled sentences.

    The constructor runs the jobs that fit CCA and take the measures. Each public method returns its
    part of the study's results.
    """

    def __init__(
        self, settings: InternalsSettings, sentences: pl.DataFrame, study: StudyContext
    ) -> None:
        self._settings, self._study, self._seed = settings, study, study.options.seed
        self._sentences = sentences.with_row_index("row")
        self._name = Path(settings.name).name
        self._observed, self._measures = self._observe()

    def _observe(self) -> tuple[list[Result], pl.DataFrame]:
        """Fit CCA and measure all sentences. Return the jobs' results and a table of measures."""
        model, fitted = self._settings.model, None
        if len(self._settings.cca_sentences):
            job = JobSpec(
                self._seed, fit_yardsticks, model, self._annotate(self._settings.cca_sentences)
            )
            fitted = self._study.run("Fitting CCA", {"CCA": job})["CCA"]
        names = ATTENTION + SIMILARITY if fitted else ATTENTION
        shards = list(self._sentences.iter_slices(_SENTENCES_PER_JOB))
        jobs = {
            f"Measures, part {n}": JobSpec(
                self._seed, observe, model, self._annotate(shard), fitted
            )
            for n, shard in enumerate(shards, 1)
        }
        by_job = self._study.run("Measuring", jobs)
        observed = [by_job[name] for name in jobs]
        tables = [
            as_table(result, shard["row"].to_numpy(), names)
            for result, shard in zip(observed, shards, strict=True)
        ]
        uniform = 1 / np.concatenate([result["lengths"] for result in observed])
        traits = self._sentences.select(
            "row", "^(idiom|usage|variant|paraphrased)$", chance=uniform
        )
        measures = pl.concat(tables).join(traits, "row", maintain_order="left")
        is_attention = pl.col("measure").is_in(ATTENTION)
        return observed, measures.with_columns(
            chance=pl.when(is_attention).then("chance").otherwise(0.0)
        )

    def compare_measures(self) -> StudyResults:
        """Compare attention and CCA similarity between the groups of sentences."""
        groups, contrasts = (
            results.tabulate_groups(self._measures),
            results.tabulate_contrasts(self._measures),
        )
        main, plots = {}, {}
        for kind, names, title in (
            ("attention", ATTENTION, "Attention in the encoder (top) and to it"),
            ("similarity", SIMILARITY, "CCA similarity (1 is no change, 0 is chance)"),
        ):
            if self._measures["measure"].is_in(names).any():
                main[kind] = results.select_main_contrast(contrasts, names)
                plots[kind] = figures.draw_measures(groups, names, kind, f"{self._name}: {title}")
        return StudyResults(
            main=main, other_tables={"groups": groups, "contrasts": contrasts}, figures=plots
        )

    def run_probes(self) -> StudyResults:
        """Train and score linear probes for each contrast that has enough data."""
        probe_tasks = {name: self._build_probe_task(*sides) for name, sides in CONTRASTS.items()}
        jobs = {
            name: JobSpec(self._seed, probe, self._observed, probe_task)
            for name, probe_task in probe_tasks.items()
            if probe_task.is_learnable
        }
        warnings = [
            f"The {name} probe was skipped. {_TOO_FEW}" for name in probe_tasks if name not in jobs
        ]
        if not jobs:
            return StudyResults(main={}, warnings=warnings)
        scores = pl.concat(
            pl.DataFrame({"f1": result["f1"], "chance": result["chance"]})
            .with_row_index("layer")
            .select(pl.lit(name).alias("contrast"), pl.all())
            for name, result in self._study.run("Probing", jobs).items()
        )
        return StudyResults(
            main={"probes": results.summarise_probes(scores)},
            other_tables={"probes_by_layer": scores},
            figures={"probes": figures.draw_probes(scores, self._name)},
            warnings=warnings,
        )

    def run_intervention(
        self, keywords: Mapping[str, Keywords], beam: int, language: str
    ) -> StudyResults:
        """Erase the paraphrase label from the idioms' states, and see which outputs change.

        As a control, the label for frequent idioms is erased in the same way.
        """
        probe_tasks = {
            name: probe_task
            for name, label in _ERASED_LABELS.items()
            if (
                probe_task := self._build_probe_task(FIGURATIVE & label, FIGURATIVE & ~label)
            ).is_learnable
        }
        if "paraphrase" not in probe_tasks:
            warning = (
                "The erasure was skipped, because too few figurative uses are paraphrased, or too "
                f"few are translated word for word. {_TOO_FEW}"
            )
            return StudyResults(main={}, warnings=[warning])
        retranslated, after = [], []
        validation: dict[str, list[list[float]]] = defaultdict(list)
        for name, sentences, result in self._erase(probe_tasks, beam):
            outputs = result.texts("outputs")
            turned = [
                not keywords[i].are_absent(t)
                for i, t in zip(sentences["idiom"], outputs, strict=True)
            ]
            retranslated.append(
                sentences.select("number", "idiom", "sentence", "output").with_columns(
                    erased=pl.lit(name), new_output=pl.Series(outputs), turned=pl.Series(turned)
                )
            )
            table = as_table(result, sentences["row"].to_numpy(), ATTENTION)
            after.append(table.with_columns(erased=pl.lit(name)))
            validation[name] += result["validation"].tolist()
        successes = results.tabulate_interventions(pl.concat(retranslated), validation, language)
        changes = results.tabulate_attention_changes(self._measures, pl.concat(after))
        warning = (
            "The erasure has no control, because too few idioms are above or below the average "
            "frequency. Add a column frequency to --keywords."
        )
        return StudyResults(
            main={"intervention": successes},
            other_tables={"attention_changes": changes, "retranslations": pl.concat(retranslated)},
            figures={"intervention": figures.draw_intervention(successes, changes, self._name)},
            warnings=[] if "frequency" in probe_tasks else [warning],
        )

    def _erase(
        self, probe_tasks: Mapping[str, ProbeTask], beam: int
    ) -> list[tuple[str, pl.DataFrame, Result]]:
        """Retranslate the figurative paraphrases with each label erased, one fold at a time.

        Each returned tuple holds the label's name, the fold's sentences and the job's result.
        """
        settings, jobs, parts = self._settings, {}, {}
        folds = self._sentences.filter(FIGURATIVE & PARAPHRASED).sort("fold", maintain_order=True)
        for name, probe_task in probe_tasks.items():
            for (fold,), sentences in folds.group_by("fold", maintain_order=True):
                erasure = Erasure(probe_task, fold, settings.layers, settings.directions)
                key = f"Without {name}, fold {fold}"
                jobs[key] = JobSpec(
                    self._seed,
                    erase,
                    settings.model,
                    self._observed,
                    erasure,
                    self._annotate(sentences),
                    beam,
                )
                parts[key] = name, sentences
        by_job = self._study.run("Erasing", jobs)
        return [(*part, by_job[key]) for key, part in parts.items()]

    def _build_probe_task(self, yes: pl.Expr, no: pl.Expr) -> ProbeTask:
        """Label the sentences that match `yes` as 1 and `no` as 0, and leave out the others."""
        labels = pl.when(yes).then(1).when(no).then(0).otherwise(LEFT_OUT).cast(int)
        return ProbeTask(*(column.to_numpy() for column in self._sentences.select(labels, "fold")))

    def _annotate(self, sentences: pl.DataFrame) -> list[AnnotatedSentence]:
        """Convert the table's rows to the annotated sentences that jobs take."""
        return [
            AnnotatedSentence(
                text=row["sentence"],
                in_idiom=[flag == "1" for flag in row["mask"]],
                is_noun=[tag == "NOUN" for tag in row["pos"]],
                output=row.get("output", ""),
                seed=f"{self._seed} {row['number']}",
            )
            for row in sentences.iter_rows(named=True)
        ]
