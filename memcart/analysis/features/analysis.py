"""The `memcart features` analysis, from reading a run folder to writing the results."""

import tempfile
from dataclasses import replace
from pathlib import Path

import polars as pl

from memcart.analysis.correlation import related
from memcart.analysis.features.reverse import back_translators
from memcart.analysis.features.table import NAMES, Features, compute
from memcart.analysis.findings import Summary, track
from memcart.analysis.subject import Subject
from memcart.analysis.workshop import Workshop
from memcart.ensemble.folder import PairFolder
from memcart.ensemble.pages import page_jobs
from memcart.ensemble.reporting import mapped_pairs
from memcart.ensemble.results import Place, read_features
from memcart.ensemble.settings import Settings
from memcart.errors import DamagedError, require
from memcart.execution.display import Display
from memcart.formatting import join_some
from memcart.hashing import file_sha256
from memcart.models.backend import Hardware
from memcart.storage.location import Location

_NAME = "features"


def analyse_features(
    place: Place,
    langs: str | None,
    back_translation: str,
    aligns: bool,
    settings: Settings,
    display: Display,
) -> dict[str, Summary]:
    """Compute and store each map's features, correlate them with its scores, and redo the pages."""
    subjects, summaries = Subject.each(place, langs), {}
    user_features = [_users_features(subject, display) for subject in subjects]
    translators = back_translators(back_translation, subjects, settings)
    with Workshop.opened(subjects[0], settings, display) as shared:
        for subject, user_columns, translator in zip(
            subjects, user_features, translators, strict=True
        ):
            back = translator(replace(shared, subject=subject)) if translator else None
            features = compute(subject, back, aligns, display)
            display.step(f"{subject.folder.langs}: drawing")
            findings = related(_NAME, features.values, subject, "spearman")
            findings.summary.update(back_translation=back_translation, missing=features.missing)
            summaries[subject.folder.langs] = findings.publish(subject)
            _store(subject, features, user_columns)
    display.step("Making the page")
    for job in page_jobs(mapped_pairs(subjects[0].run)).values():
        job(Hardware())
    track(subjects[0].run, [], settings, display)  # Log everything, since the pages have changed.
    return summaries


def _users_features(subject: Subject, display: Display) -> pl.DataFrame | None:
    """Return the columns that the user added to the features file, so that they can be kept.

    Before this analysis first runs, a column with the name of a built-in feature is the user's too,
    and is refused rather than replaced.
    """
    folder = subject.folder
    try:
        stored = read_features(folder.features)
    except DamagedError:
        display.warn(f"{folder.features} is damaged, and has been moved to {_set_aside(folder)}.")
        return None
    if stored is None:
        return None
    taken = [name for name in stored.columns if name in NAMES]
    require(
        not taken or len(taken) == len(NAMES) or (folder.analyses / _NAME).exists(),
        f"{folder.features} has your own {join_some(taken)}, which would be replaced. Rename "
        f"{'it' if len(taken) == 1 else 'them'} first.",
    )
    return stored.drop(taken)


def _set_aside(folder: PairFolder) -> Location:
    """Rename a damaged features file rather than delete it, as it may hold the user's columns."""
    with tempfile.TemporaryDirectory() as scratch:
        file = folder.features.fetch(Path(scratch))
        (kept := folder.location / f"features-{file_sha256(file)[:8]}.damaged").upload(file)
    folder.features.delete()
    return kept


def _store(subject: Subject, features: Features, user_columns: pl.DataFrame | None) -> None:
    table = subject.whole[["line"]].join(features.values, "line", "left", maintain_order="left")
    if user_columns is not None:
        table = table.join(user_columns, "line", "full", coalesce=True, maintain_order="left_right")
    with subject.folder.features.publishing(checksum=True) as draft:
        table.write_parquet(draft)
