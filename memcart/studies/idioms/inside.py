"""The steps that look into a model, in order: CCA's fit, the measures, probes and erasure."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from memcart.studies.conducting import Outcome
from memcart.studies.idioms import figures, results
from memcart.studies.idioms.labels import Keywords
from memcart.studies.idioms.observing import ATTENTION, SIMILARITY, as_table, observe
from memcart.studies.idioms.places import Sentence
from memcart.studies.idioms.probing import LEFT_OUT, Erasure, Question, erase, probe
from memcart.studies.idioms.results import CONTRASTS, FIGURATIVE, PARAPHRASED
from memcart.studies.idioms.similarity import fit_yardsticks
from memcart.studies.lab import Job, Lab, Result
from memcart.studies.systems import Loadable

_SENTENCES_PER_JOB = 500
_ERASED = {"paraphrase": PARAPHRASED, "frequency": pl.col("frequent")}
_TOO_FEW = "It needs both kinds of sentence in three of the five folds of idioms."


@dataclass(frozen=True)
class Plan:
    model: Loadable
    spare: pl.DataFrame
    """The sentences that CCA is fitted on. Without any, it is left out."""
    layers: tuple[int, ...]
    directions: int


class Inquiry:
    """Each step gives its part of the outcome."""

    def __init__(self, plan: Plan, sentences: pl.DataFrame, lab: Lab) -> None:
        self._plan, self._lab, self._seed = plan, lab, lab.options.seed
        self._sentences = sentences.with_row_index("row")
        self._name = Path(plan.model.name).name
        self._observed, self._measures = self._observe()

    def _observe(self) -> tuple[list[Result], pl.DataFrame]:
        model, fitted = self._plan.model, None
        if len(self._plan.spare):
            job = Job(self._seed, fit_yardsticks, model, self._marked(self._plan.spare))
            fitted = self._lab.run("Fitting CCA", {"CCA": job})["CCA"]
        names = ATTENTION + SIMILARITY if fitted else ATTENTION
        shards = list(self._sentences.iter_slices(_SENTENCES_PER_JOB))
        jobs = {
            f"Measures, part {n}": Job(self._seed, observe, model, self._marked(own), fitted)
            for n, own in enumerate(shards, 1)
        }
        found = self._lab.run("Measuring", jobs)
        observed = [found[name] for name in jobs]
        tables = [
            as_table(result, own["row"].to_numpy(), names)
            for result, own in zip(observed, shards, strict=True)
        ]
        even = 1 / np.concatenate([own["lengths"] for own in observed])
        traits = self._sentences.select("row", "^(idiom|usage|variant|paraphrased)$", chance=even)
        measures = pl.concat(tables).join(traits, "row", maintain_order="left")
        is_attention = pl.col("measure").is_in(ATTENTION)
        return observed, measures.with_columns(chance=pl.col("chance") * is_attention)

    def measures(self) -> Outcome:
        groups, contrasts = results.by_group(self._measures), results.contrasts(self._measures)
        main, drawn = {}, {}
        for kind, names, title in (
            ("attention", ATTENTION, "Attention in the encoder (top) and to it"),
            ("similarity", SIMILARITY, "CCA similarity (1 is no change, 0 is chance)"),
        ):
            if self._measures["measure"].is_in(names).any():
                main[kind] = results.main_contrast(contrasts, names)
                drawn[kind] = figures.measures_figure(groups, names, kind, f"{self._name}: {title}")
        return Outcome(main=main, further={"groups": groups, "contrasts": contrasts}, figures=drawn)

    def probes(self) -> Outcome:
        questions = {name: self._question(*sides) for name, sides in CONTRASTS.items()}
        jobs = {
            name: Job(self._seed, probe, self._observed, own)
            for name, own in questions.items()
            if own.is_learnable
        }
        warnings = [
            f"There is no probe for {own}. {_TOO_FEW}" for own in questions if own not in jobs
        ]
        if not jobs:
            return Outcome(main={}, warnings=warnings)
        scores = pl.concat(
            pl.DataFrame({"f1": own["f1"], "chance": own["chance"]})
            .with_row_index("layer")
            .select(pl.lit(name).alias("contrast"), pl.all())
            for name, own in self._lab.run("Probing", jobs).items()
        )
        return Outcome(
            main={"probes": results.best_probes(scores)},
            further={"probes_by_layer": scores},
            figures={"probes": figures.probes_figure(scores, self._name)},
            warnings=warnings,
        )

    def intervention(self, keywords: Mapping[str, Keywords], beam: int, language: str) -> Outcome:
        questions = {
            name: question
            for name, label in _ERASED.items()
            if (question := self._question(FIGURATIVE & label, FIGURATIVE & ~label)).is_learnable
        }
        if "paraphrase" not in questions:
            doubt = f"Nothing is erased, for want of figurative paraphrases or others. {_TOO_FEW}"
            return Outcome(main={}, warnings=[doubt])
        again, after = [], []
        validation: dict[str, list[list[float]]] = defaultdict(list)
        for name, own, result in self._erase(questions, beam):
            outputs = result.texts("outputs")
            turned = [
                not keywords[i].are_absent(t) for i, t in zip(own["idiom"], outputs, strict=True)
            ]
            again.append(
                own.select("number", "idiom", "sentence", "output").with_columns(
                    erased=pl.lit(name), new_output=pl.Series(outputs), turned=pl.Series(turned)
                )
            )
            table = as_table(result, own["row"].to_numpy(), ATTENTION)
            after.append(table.with_columns(erased=pl.lit(name)))
            validation[name] += result["validation"].tolist()
        successes = results.interventions(pl.concat(again), validation, language)
        changes = results.attention_changes(self._measures, pl.concat(after))
        doubt = (
            "The erasure has no control, as too few idioms are more frequent than average, or too "
            "few are less so. Give --keywords a column `frequency`."
        )
        return Outcome(
            main={"intervention": successes},
            further={"attention_changes": changes, "retranslations": pl.concat(again)},
            figures={"intervention": figures.intervention_figure(successes, changes, self._name)},
            warnings=[] if "frequency" in questions else [doubt],
        )

    def _erase(
        self, questions: Mapping[str, Question], beam: int
    ) -> list[tuple[str, pl.DataFrame, Result]]:
        """For each label and each fold, that fold's figurative paraphrases and what they became."""
        plan, jobs, parts = self._plan, {}, {}
        folds = self._sentences.filter(FIGURATIVE & PARAPHRASED).sort("fold", maintain_order=True)
        for name, question in questions.items():
            for (fold,), own in folds.group_by("fold", maintain_order=True):
                erasure = Erasure(question, fold, plan.layers, plan.directions)
                arguments = plan.model, self._observed, erasure, self._marked(own), beam
                jobs[key := f"Without {name}, fold {fold}"] = Job(self._seed, erase, *arguments)
                parts[key] = name, own
        found = self._lab.run("Erasing", jobs)
        return [(*own, found[key]) for key, own in parts.items()]

    def _question(self, yes: pl.Expr, no: pl.Expr) -> Question:
        labels = pl.when(yes).then(1).when(no).then(0).otherwise(LEFT_OUT).cast(int)
        return Question(*(own.to_numpy() for own in self._sentences.select(labels, "fold")))

    def _marked(self, sentences: pl.DataFrame) -> list[Sentence]:
        return [
            Sentence(
                text=row["sentence"],
                in_idiom=[own == "1" for own in row["mask"]],
                is_noun=[own == "NOUN" for own in row["pos"]],
                output=row.get("output", ""),
                seed=f"{self._seed} {row['number']}",
            )
            for row in sentences.iter_rows(named=True)
        ]
