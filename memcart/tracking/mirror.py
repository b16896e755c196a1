"""The MLflow records of a run: the job, its language pairs, and their models and analyses."""

from collections.abc import Collection
from dataclasses import asdict, replace
from typing import Self

from memcart.config import flatten
from memcart.formatting import pluralise
from memcart.jobs.model_folder import ModelRecord
from memcart.maps import SCORES
from memcart.results.identity import Design, Identity
from memcart.results.members import BaseMember, Member, base_of_round
from memcart.results.run_folder import MapFolder, RunFolder, Summary
from memcart.tracking.entries import list_analysis_entries, with_training
from memcart.tracking.tracker import Entry, Status, Tracker


def _continuation_params(design: Design, langs: str) -> dict[str, object]:
    continuation = design.continuations.get(langs)
    return flatten(asdict(continuation), "continuation.") if continuation else {}


class RunMirror:
    """A logger that turns the state of a run into nested MLflow runs."""

    def __init__(
        self, tracker: Tracker, identity: Identity, folder: RunFolder, models: int
    ) -> None:
        self._tracker, self._folder, self._models = tracker, folder, models
        self._open: dict[str, Entry] = {}
        self.update(identity)

    def update(self, identity: Identity) -> None:
        """Log the job and its language pairs, with the recipes that are final by now."""
        self._identity, design = identity, identity.design
        first, *others = (self._final_settings(langs) for langs in design.corpora)
        common = {
            k: v for k, v in first.items() if all((k, v) in other.items() for other in others)
        }
        # Values that a resumed run may change are tags, since MLflow's parameters are immutable.
        self._job = Entry(
            identity.id,
            self._folder.location.name,
            params=common | {"langs": ",".join(design.corpora)},
            tags={"memcart.level": "job", "folder": self._folder, "models": self._models},
        )
        self._log(self._job)
        for langs in design.corpora:
            self._log(self._pair(langs))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.close("FAILED" if isinstance(error, Exception) else "KILLED" if error else "FINISHED")

    def log_model(self, member: Member, is_trial: bool = False) -> None:
        """Log a model. A trial is a model of the pilot that the run has not kept."""
        record, langs = member.record or ModelRecord("unknown"), member.pair.langs
        parent, number = self._pair(langs), member.number
        design, level = member.pair.design, "pilot" if is_trial else "model"
        key, name = f"{parent.key}/{number}", f"{langs} model {number:02}"
        params = self._settings(design, langs) | {"langs": langs, "model_seed": member.seed}
        if isinstance(member, BaseMember):
            key, name, level = f"{parent.key}/base-{number}", f"{langs} base {number:02}", "base"
            params["base"] = number
        else:
            params |= {"model": number, "round": number // 2} | _continuation_params(design, langs)
            if member.pair.has_bases:
                params["base"] = base_of_round(number // 2)
            if langs in design.pilots and number < 2:
                key += f"/epochs-{design.epochs(langs)}"
            if is_trial:
                name = f"{langs} pilot {number:02}, {pluralise(design.epochs(langs), 'epoch')}"
        failure = member.failure and ("diverged" if member.diverged else "failed")
        entry = Entry(
            key,
            name,
            parent,
            "FAILED" if member.failure else "FINISHED" if member.is_done else "RUNNING",
            params=params,
            tags={"memcart.level": level, "mlflow.runName": name, "failure": failure},
            text_tags={"failure": member.failure},
        )
        self._log(with_training(entry, record))

    def log_map(self, folder: MapFolder, summary: Summary) -> None:
        """Log a language pair's finished map, with its metrics, figure and pages."""
        entry = self._pair(folder.langs)
        metrics = {
            f"{prefix}{statistic}_{score}": value
            for prefix, figures in (("", summary), ("bleu_", summary.get("bleu", {})))
            for statistic in ("mean", "reliability")
            for score, value in figures.get(statistic, dict.fromkeys(SCORES)).items()
        }
        self._log(
            replace(
                entry,
                status="FINISHED",
                tags={
                    **entry.tags,
                    "signature": summary["signature"],
                    "usable": summary["usable"],
                    "reason": summary["reason"],
                },
                metrics=metrics | {k: summary.get(k) for k in ("models", "mean_untuned")},
                artifacts=[folder.page_without_text, folder.figure],
                text_artifacts=[folder.page, folder.page_for_mlflow, folder.summary],
            )
        )

    def log_analyses(self, folder: MapFolder, only: Collection[str]) -> None:
        """Log a language pair's finished analyses, or just those whose folders are in `only`."""
        for name in folder.analyses.names():
            if not only or str(folder.analyses / name) in only:
                self._tracker.log(*list_analysis_entries(self._pair(folder.langs), folder, name))

    def close(self, status: Status) -> None:
        """End every run that is still open."""
        for entry in list(self._open.values()):
            self._log(replace(entry, status=status))

    def _pair(self, langs: str) -> Entry:
        facts = self._identity.design.corpora[langs]
        corpus_params = {"langs": langs, "pairs": facts.pairs, "corpus_sha256": facts.sha256}
        if background := self._identity.design.backgrounds.get(langs):
            corpus_params |= {
                "background_pairs": background.pairs,
                "background_sha256": background.sha256,
            }
        return Entry(
            f"{self._job.key}/{langs}",
            langs,
            self._job,
            params=self._final_settings(langs) | corpus_params,
            tags={"memcart.level": "pair"},
        )

    def _settings(self, design: Design, langs: str) -> dict[str, object]:
        return design.settings(langs) | {"precision": self._identity.precision}

    def _final_settings(self, langs: str) -> dict[str, object]:
        """Return the settings to log as parameters.

        MLflow's parameters are immutable, so the recipe is left out while a pilot may change it.
        """
        design = self._identity.design
        if design.is_piloting(langs):
            return self._settings(design, "")
        return self._settings(design, langs) | _continuation_params(design, langs)

    def _log(self, entry: Entry) -> None:
        self._tracker.log(entry)
        self._open[entry.key] = entry
        if entry.status != "RUNNING":
            del self._open[entry.key]
