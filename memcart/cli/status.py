"""`memcart status`."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import memcart
from memcart.cli.options import AsJson, Call, command
from memcart.cli.output import (
    show,
)
from memcart.formatting import printable

_COUNTS = "done", "running", "waiting", "failed"


@command(memcart.status, {"folder": "DIR"})
def status(call: Call, as_json: AsJson = False) -> str:
    """Show what is done, running and failed, from the run folder alone.

    \b
    Example:
      memcart status s3://my-bucket/runs/paper
    """
    found = call()
    show([json.dumps(found, indent=2)] if as_json else map(printable, _describe(found)))
    return str(call.keywords["folder"])


def _describe(found: dict[str, Any]) -> Iterator[str]:
    is_heard = found["state"] != "done" and found["last_heard"]
    heard = f" (last heard {found['last_heard'].replace('T', ' ')[:-6]} UTC)" if is_heard else ""
    yield f"{found['folder']}: {found['state']}{heard}"
    if found["message"] and found["state"] != "interrupted":
        yield f"  {found['message']}"
    if pairs := found["pairs"]:
        width = max(map(len, pairs))
        yield ""
        yield f"  {'':{width}}{''.join(f'{count:>9}' for count in _COUNTS)}  map"
        for langs, pair in pairs.items():
            cells = "".join(f"{pair[count]:9}" for count in _COUNTS)
            state = _map(pair["map"]) if pair["models"] else "predicted"
            yield f"  {langs:{width}}{cells}  {state}"
    if details := [line for langs, pair in pairs.items() for line in _models(langs, pair)]:
        yield from ["", *details]
    for langs, pair in pairs.items():
        if stale := ", ".join(pair["stale_analyses"]):
            yield from ["", f"  {langs}: these analyses are of an earlier map: {stale}"]
    if found["state"] in ("interrupted", "failed"):
        yield from ["", "The command that began this run resumes it."]


def _map(map_: dict[str, Any] | None) -> str:
    if map_ is None:
        return "none yet"
    return f"of {map_['models']} models" + (
        "" if map_["is_current"] else ", out of date or damaged"
    )


def _models(langs: str, pair: dict[str, Any]) -> Iterator[str]:
    """Yield a line for each model that is under way, and one for each cause of failure."""
    numbers = defaultdict(list)
    for kind, models in ("base model", pair["bases"]), ("model", pair["models"]):
        for model in models:
            if words := _model(model):
                numbers[kind, words].append(str(model["model"]))
    for (kind, words), alike in numbers.items():
        yield f"  {langs} {kind}{'s' if len(alike) > 1 else ''} {', '.join(alike)}: {words}"


def _model(model: dict[str, Any]) -> str | None:
    match model["state"]:
        case "training":
            unsaved = f"; its state is not saved: {model['unsaved']}" if model["unsaved"] else ""
            where = f"on {model['host']}, {model['device']}"
            return f"training, {model['trained']:.0%}, {where}{unsaved}"
        case "scoring":
            return f"scoring, {model['scored']:.0%}"
        case "waiting" if model["trained"]:
            return f"waiting, {model['trained']:.0%} trained"
        case "failed" | "diverged":
            return f"{model['state']}: {model['reason']}"
    return None
