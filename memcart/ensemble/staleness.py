"""Find and mark the analyses that were made from an earlier map of their language pair."""

from memcart.ensemble.folder import PairFolder

_PREDICTED = "predicted"
"""The findings of `proxy predict`, which rest on no measured map."""


def find_stale_analyses(folder: PairFolder, signature: str) -> list[str]:
    """Name the finished analyses whose signature is not the given one."""
    names = [name for name in folder.analyses.names() if name != _PREDICTED]
    summaries = {name: (folder.analyses / name / "summary.json").read_json() for name in names}
    return [
        name
        for name, summary in summaries.items()
        if isinstance(summary, dict) and summary.get("signature", signature) != signature
    ]


def mark_stale_analyses(folder: PairFolder, signature: str) -> None:
    """Set `stale` in their summaries, for those who read the files."""
    for name in find_stale_analyses(folder, signature):
        file = folder.analyses / name / "summary.json"
        file.write_json(file.read_json() | {"stale": True})
