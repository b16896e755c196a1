"""The scripts of the experiments, with their YAML files. Other tests cover what each stage does."""

import runpy
import sys
from pathlib import Path

import pytest
from typer.main import get_command

import memcart
from memcart.cli.main import app

WORKFLOWS = Path(__file__).parents[2] / "workflows"
STAGES = {
    "explanation": ["run", "features", "signals", "fit", "fit"],
    "ablation": ["run", "ablate"],
    "specialisation": ["run", "features", "fit", "predict", "select", "select", "ablate"],
    "distillation": ["run", "distil"],
}


@pytest.mark.parametrize("scale", ["laptop", "paper"])
@pytest.mark.parametrize("name", STAGES)
def test_every_stage_is_a_command_with_valid_options(name, scale, monkeypatch):
    called = []

    def parse(*arguments):
        command, rest = get_command(app), list(arguments)
        while hasattr(command, "commands"):
            command = command.commands[rest.pop(0)]
        command.make_context(command.name, rest)
        called.append(command.name)
        return "folder"

    monkeypatch.setattr(memcart, "command", parse)
    monkeypatch.setattr(sys, "argv", ["", str(WORKFLOWS / f"{name}.{scale}.yaml")])
    monkeypatch.syspath_prepend(WORKFLOWS)
    runpy.run_path(str(WORKFLOWS / f"{name}.py"))
    assert called == STAGES[name] + ["phrases"] * (name == "explanation" and scale == "paper")
