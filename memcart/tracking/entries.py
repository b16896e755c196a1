"""The MLflow entries that all kinds of folders have: those of trained models and of findings."""

from collections.abc import Mapping
from dataclasses import replace

from memcart.hashing import digest
from memcart.jobs.model_folder import ModelFolder, ModelRecord
from memcart.results.run_folder import MapFolder
from memcart.results.study_folder import StudyFolder, StudyRecord
from memcart.storage.location import Location
from memcart.tracking.tracker import Entry, Status


def with_training(entry: Entry, record: ModelRecord) -> Entry:
    """Return `entry` with a model's loss curve, held-out metrics, device and warnings."""
    metrics = {f"held_out_{name}": value for name, value in record.held_out.items()}
    if record.checkpoint and not record.diverged and any(e.seconds for e in record.epochs):
        metrics["tokens_per_second"] = record.tokens_per_second
    tags = {
        "memcart.level": "model",
        "device": record.device,
        "host": record.host or None,
        "resumed_at_updates": ",".join(map(str, record.resumed_at)) or None,
        "batch_parts": record.batch_parts if record.batch_parts > 1 else None,
        "failure": record.diverged and "diverged",
    }
    # A backend's message may quote a pair.
    messages = {"warnings": " ".join(record.warnings) or None, "failure": record.diverged}
    return replace(
        entry,
        tags={**tags, **entry.tags},
        metrics=metrics,
        curve={
            e.updates: {"loss": e.loss, "nll": e.nll, "learning_rate": e.learning_rate}
            for e in record.epochs
        },
        text_tags={**messages, **entry.text_tags},
    )


def list_model_entries(parent: Entry, folder: Location, models: Mapping[str, str]) -> list[Entry]:
    """Return a child entry for each model that has trained or diverged.

    `models` holds the name of each model's subfolder of `folder`, by the model's name.
    """
    entries = []
    for name, subfolder in models.items():
        if (record := ModelFolder(folder / subfolder).result()) and (
            record.epochs or record.diverged
        ):
            status: Status = "FAILED" if record.diverged else "FINISHED"
            entry = Entry(f"{parent.key}/{subfolder}", name, parent, status)
            entries.append(with_training(entry, record))
    return entries


def with_findings(entry: Entry, folder: Location) -> Entry | None:
    """Return `entry` with the findings published in `folder`, or None if there are none.

    Files that hold secrets are left out, even for a store that takes text.
    """
    summary = (folder / "summary.json").read_json()
    if not (isinstance(summary, dict) and summary.keys() >= {"signature", "metrics", "files"}):
        return None
    names = [name for name in summary["files"] if name not in summary.get("secret_files", ())]
    files = [folder / name for name in (*names, "summary.json")]
    stale = summary.get("stale") or None
    return replace(
        entry,
        status="FINISHED",
        tags={"memcart.level": "analysis", "signature": summary["signature"], "stale": stale},
        metrics=summary["metrics"],
        artifacts=[file for file in files if file.name.endswith(".png")],
        text_artifacts=files,
    )


def list_analysis_entries(pair_entry: Entry, pair: MapFolder, name: str) -> list[Entry]:
    """Return the entries of a finished analysis of a map, and of the models that it trained."""
    empty = Entry(f"{pair_entry.key}/{digest(name)}", f"{pair.langs} {name}", pair_entry)
    if (entry := with_findings(empty, pair.analyses / name)) is None:
        return []
    stored = (pair.analyses / name / "summary.json").read_json().get("trained_models", {})
    models = {f"{entry.name}: {model}": subfolder for model, subfolder in stored.items()}
    return [entry, *list_model_entries(entry, pair.extra / "models", models)]


def list_study_entries(folder: StudyFolder, record: StudyRecord) -> list[Entry]:
    """Return the entries of a study, and of the models that it has trained so far."""
    key = digest(folder.location.address, record.study, record.options)
    entry = Entry(
        key, f"{record.study}: {folder.location.name}", None, record.status, record.options
    )
    if record.status == "FINISHED":
        entry = with_findings(entry, folder.location) or entry
    entry = replace(entry, tags={**entry.tags, "memcart.level": "study"})
    return [entry, *list_model_entries(entry, folder.work, record.jobs)]


def list_audit_entries(folder: Location) -> list[Entry]:
    """Return the entry of the finished audit in `folder`, if there is one."""
    summary = (folder / "summary.json").read_json()
    if not (isinstance(summary, dict) and (model := summary.get("audited"))):
        return []
    empty = Entry(
        digest("audit", str(folder), model), f"audit {folder.name}", params={"model": model}
    )
    return [entry] if (entry := with_findings(empty, folder)) else []
