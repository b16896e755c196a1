"""The MLflow records of a run: the job, its language pairs, and their models and analyses."""

import os
from collections.abc import Callable, Collection
from dataclasses import asdict, replace
from typing import Self

from memcart.ensemble.background import base_of_round
from memcart.ensemble.folder import PairFolder, RunFolder
from memcart.ensemble.given import flatten
from memcart.ensemble.identity import Design, Identity
from memcart.ensemble.mapping import Summary
from memcart.ensemble.member import Base, Member
from memcart.errors import require
from memcart.execution.cluster.connection import dies_with_job
from memcart.execution.mlflow_store import MlflowStore
from memcart.execution.record import ModelRecord
from memcart.execution.tracking import Entry, Status, Tracker
from memcart.formatting import pluralise
from memcart.hashing import digest
from memcart.maps import SCORES
from memcart.storage.location import Location
from memcart.uris import safe_uri


def users_store(tracking_uri: str | None) -> str | None:
    """Return the MLflow URI that the user gave as an argument or in the environment, if any."""
    return tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or None


def choose_store(
    uri: str | None, experiment: str, log_text: bool, folder: RunFolder
) -> MlflowStore | None:
    """Return the store at `uri`, or else a SQLite store in the run folder.

    Return None if there is no `uri` and the folder is in a bucket, which cannot hold SQLite.
    """
    if uri:
        require(
            not (uri.startswith("sqlite:///") and dies_with_job(uri.removeprefix("sqlite:///"))),
            f"The database {safe_uri(uri)} would be lost with the job's working directory. "
            "Give an absolute path, with four slashes, or a server.",
        )
        return MlflowStore(uri, experiment, log_text)
    local = folder.location.local
    return MlflowStore.beside(local, experiment) if local else None


def store_to_log_to(
    folder: RunFolder,
    tracking_uri: str | None,
    experiment: str,
    log_text: bool,
    warn: Callable[[str], None],
) -> MlflowStore | None:
    """Return the store that a command logs to. If there is none, warn and return None."""
    if (store := choose_store(users_store(tracking_uri), experiment, log_text, folder)) is None:
        warn("Nothing goes to MLflow: with results at a URI, it needs --tracking-uri.")
    return store


def with_findings(entry: Entry, folder: Location) -> Entry | None:
    """Return `entry` with the results of the analysis in `folder`, or None if none has finished."""
    summary = (folder / "summary.json").read_json()
    if not (isinstance(summary, dict) and summary.keys() >= {"signature", "metrics", "files"}):
        return None
    files = [folder / name for name in (*summary["files"], "summary.json")]
    stale = summary.get("stale") or None
    return replace(
        entry,
        status="FINISHED",
        tags={"memcart.level": "analysis", "signature": summary["signature"], "stale": stale},
        metrics=summary["metrics"],
        artifacts=[file for file in files if file.name.endswith(".png")],
        text_artifacts=files,
    )


def audit_entry(folder: Location) -> Entry | None:
    """Return the entry of the audit in `folder`, or None if there is none."""
    summary = (folder / "summary.json").read_json()
    if not (isinstance(summary, dict) and (model := summary.get("audited"))):
        return None
    key = digest("audit", str(folder), model)
    return with_findings(Entry(key, f"audit {folder.name}", params={"model": model}), folder)


def curve_of(record: ModelRecord) -> dict[int, dict[str, float]]:
    """Return a model's training metrics after each epoch, by update count."""
    return {
        e.updates: {"loss": e.loss, "nll": e.nll, "learning_rate": e.learning_rate}
        for e in record.epochs
    }


def _continuation_params(design: Design, langs: str) -> dict[str, object]:
    continuation = design.continuations.get(langs)
    return flatten(asdict(continuation), "continuation.") if continuation else {}


class Mirror:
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

    def model(self, member: Member, is_trial: bool = False) -> None:
        """Log a model. A trial is a model of the pilot that the run has not kept."""
        record, langs = member.record or ModelRecord("unknown"), member.pair.langs
        parent, number = self._pair(langs), member.number
        metrics = {f"held_out_{name}": value for name, value in record.held_out.items()}
        if member.checkpoint and any(epoch.seconds for epoch in record.epochs):
            metrics["tokens_per_second"] = record.tokens_per_second
        design, level = member.pair.design, "pilot" if is_trial else "model"
        key, name = f"{parent.key}/{number}", f"{langs} model {number:02}"
        params = self._settings(design, langs) | {"langs": langs, "model_seed": member.seed}
        if isinstance(member, Base):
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
        tags = {
            "memcart.level": level,
            "mlflow.runName": name,
            "device": record.device,
            "host": record.host or None,
            "resumed_at_updates": ",".join(map(str, record.resumed_at)) or None,
            "batch_parts": record.batch_parts if record.batch_parts > 1 else None,
            "failure": member.failure and ("diverged" if member.diverged else "failed"),
        }
        messages = {"warnings": " ".join(record.warnings) or None, "failure": member.failure}
        self._log(
            Entry(
                key,
                name,
                parent,
                "FAILED" if member.failure else "FINISHED" if member.is_done else "RUNNING",
                params=params,
                tags=tags,
                metrics=metrics,
                curve=curve_of(record),
                text_tags=messages,  # A backend's message may quote a pair.
            )
        )

    def map(self, folder: PairFolder, summary: Summary) -> None:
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

    def analyses(self, folder: PairFolder, only: Collection[str]) -> None:
        """Log a language pair's finished analyses, or just those whose folders are in `only`."""
        parent = self._pair(folder.langs)
        for name in folder.analyses.names():
            empty_entry = Entry(f"{parent.key}/{digest(name)}", f"{folder.langs} {name}", parent)
            location = folder.analyses / name
            if (not only or str(location) in only) and (
                entry := with_findings(empty_entry, location)
            ):
                self._log(entry)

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
