"""The further methods."""

from typing import Any

from memcart.api.arguments import Path, gathered, shown


def study(
    name: str, data: Any = None, *, out: Path, progress: bool = True, **options: Any
) -> dict[str, Any]:
    """Conduct a study, as `memcart study NAME` does. Calling it again resumes.

    Args:
        name: One of those that `memcart study` lists.
        data: Its file. A table of texts and labels may also be a frame or a list of pairs.
        out: A folder for the results, as a path or URI.
        progress: Show progress and warnings on standard error.
        options: Those of the command, with `_` for `-`.

    Returns:
        The content of `summary.json`, and its `folder`. `tables` has the rows of the main tables.
    """
    from memcart.studies.conducting import conduct

    with shown(progress) as display:
        summary = conduct(name, gathered(None, data=data, out=out, **options), display)
        for warning in summary["warnings"]:
            display.warn(warning)
    return summary
