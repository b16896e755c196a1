"""`memcart plan`."""

import json
from collections.abc import Iterator
from typing import Any

import memcart
from memcart.api.arguments import collect_overrides
from memcart.cli.options import RUN_OPTIONS, AsJson, Call, command
from memcart.cli.output import (
    paragraph,
    show,
    working,
)
from memcart.formatting import duration, file_size, pluralise

_NOT_SETTINGS = "corpus", "config", "settings", "trial"
_RUN_SETTINGS = [name for name in RUN_OPTIONS if name not in _NOT_SETTINGS]


@command(memcart.plan, {"corpus": "CORPUS..."}, settings=_RUN_SETTINGS)
def plan(call: Call, as_json: AsJson = False) -> str:
    """Estimate the time, disk space and memory that a run would need.

    It takes the options of run, and times the recipe on this machine for some seconds. It writes
    nothing. If --out holds the run already, only what is left counts towards tasks and time.

    \b
    Examples:
      memcart plan train.en train.de --models 8
      memcart plan train.en train.de --preset paper --gpus 32 --tokens-per-second 1e5 --price 2.6
    """
    with working(resumes=False):
        found = call()
    show([json.dumps(found, indent=2)] if as_json else _describe(found))
    out = collect_overrides(**call.keywords).get("out")
    return str(out.value) if out else ""


def _describe(found: dict[str, Any]) -> Iterator[str]:
    yield f"  {'':12}{'pairs':>13}{'source tokens':>16}{'target tokens':>16}"
    for langs, size in found["corpora"].items():
        pairs, source, target = size["pairs"], size["source_tokens"], size["target_tokens"]
        yield f"  {langs:12}{pairs:13,}{source:16,}{target:16,}"
        if size["background_pairs"]:
            yield f"  {'background':12}{size['background_pairs']:13,}"
    for langs, size in found["corpora"].items():
        if size["description"]:
            yield from ["", paragraph(f"{langs}: {size['description']}")]
    yield ""
    bound = "at most " if found["is_upper_bound"] else ""
    done = found["models"] - found["models_left"]
    rows = {
        "Models": f"{bound}{found['models']:,} ({found['backend']}, preset {found['preset']})"
        + (
            f", from {pluralise(found['base_models'], 'base model')}"
            if found["base_models"]
            else ""
        )
        + (f"; {done:,} are done" if done else ""),
        "Tasks": f"{bound}{found['tasks']:,} that train or score",
        "Disk": f"{bound}{file_size(found['disk_bytes'])}",
        "Memory": f"{file_size(found['memory_bytes'])}, of which "
        f"{file_size(found['memory_bytes_per_model'])} for each model at work",
        "Here": f"{bound or 'about '}{duration(found['seconds'])}, on {found['device']} in "
        f"{found['precision']}",
        "": f"{pluralise(found['models_at_once'], 'model')} at once, each training on "
        f"{found['tokens_per_second']:,} tokens a second",
    }
    if fleet := found["fleet"]:
        cost = "" if fleet["cost"] is None else f", which cost {fleet['cost']:,.2f} at your price"
        rows[pluralise(fleet["gpus"], "GPU")] = (
            f"{bound or 'about '}{duration(3600 * fleet['hours'])}; "
            f"{fleet['gpu_hours']:,.1f} GPU-hours{cost}"
        )
        rows["Idle"] = f"{fleet['idle_gpu_hours']:,.1f} of those GPU-hours"
    yield from (f"  {name:12}{text}" for name, text in rows.items())
