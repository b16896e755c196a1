"""What the experiments share: a YAML file in which each section holds one command's options."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

import memcart

Options = Mapping[str, Any]


def read_plan(*sections: str) -> Mapping[str, Options]:
    """The file that the command line names, which must have just these sections."""
    if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
        sys.exit(sys.modules["__main__"].__doc__)
    try:
        plan = yaml.safe_load(Path(sys.argv[1]).read_bytes())
    except (OSError, yaml.YAMLError) as error:
        sys.exit(f"Error: {error}")
    if not isinstance(plan, dict) or set(plan) != set(sections):
        sys.exit(f"Error: {sys.argv[1]} needs the sections {', '.join(sections)}, and no others.")
    return {name: options or {} for name, options in plan.items()}


def stage(*command: str, options: Options) -> str:
    """Run `command`, and return its folder. `corpus` or `file` gives its last arguments."""
    return memcart.command(*command, *_arguments(options))


def _arguments(options: Options) -> Iterator[str]:
    for key, values in options.items():
        flag = key.replace("_", "-")
        for value in values if isinstance(values, list) else [values]:
            if value is None:
                continue
            if key in ("corpus", "file"):
                yield str(value)
            elif isinstance(value, bool):
                yield f"--{flag}" if value else f"--no-{flag}"
            else:
                yield f"--{flag}={value}"
