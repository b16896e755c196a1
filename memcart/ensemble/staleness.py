"""Detection of analyses that were made from an earlier map of their language pair."""

from memcart.ensemble.folder import PairFolder

_PREDICTED = "predicted"
"""The folder of the results of `proxy predict`, which do not depend on a measured map."""


def find_stale_analyses(folder: PairFolder, signature: str) -> list[str]:
    """Return the names of the finished analyses whose signature differs from `signature`."""
    names = [name for name in folder.analyses.names() if name != _PREDICTED]
    summaries = {name: (folder.analyses / name / "summary.json").read_json() for name in names}
    return [
        name
        for name, summary in summaries.items()
        if isinstance(summary, dict) and summary.get("signature", signature) != signature
    ]


def mark_stale_analyses(folder: PairFolder, signature: str) -> None:
    """Set `stale` in the summaries of outdated analyses, for users who read the files directly."""
    for name in find_stale_analyses(folder, signature):
        file = folder.analyses / name / "summary.json"
        file.write_json(file.read_json() | {"stale": True})
