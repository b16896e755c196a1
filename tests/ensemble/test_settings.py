import re
from dataclasses import asdict, fields
from pathlib import Path

import pytest

from memcart.config import Settings, flatten, from_assignments, from_file, parse_request, validate
from memcart.errors import InputError
from memcart.models.recipe import PRESETS, Recipe, tiny


def settle(*assignments, config=None):
    request = parse_request((config or {}) | from_assignments(["corpus=a", "out=b", *assignments]))
    return request.settings, validate(Recipe, request.recipe_changes, asdict(tiny()))


def test_a_name_in_a_file_stays_text(tmp_path):
    (tmp_path / "run.yaml").write_text("experiment: 2026-13-45\ncolumns: [en, no]\npreset: ~\n")
    settings, _ = settle(config=from_file(tmp_path / "run.yaml"))
    assert (settings.experiment, settings.columns) == ("2026-13-45", ("en", "no"))
    assert settings.preset is None


def test_forty_models_by_default():
    assert settle()[0].models == 40


def test_assignments_override_a_file_which_overrides_the_preset(tmp_path):
    config = tmp_path / "run.yaml"
    config.write_text("langs: [en-no, en-de]\ntraining:\n  epochs: 3\n  learning_rate: 1e-3\n")
    settings, recipe = settle("training.epochs=5", "bleu=true", config=from_file(config))
    assert (settings.langs, settings.bleu) == (("en-no", "en-de"), True)
    assert (recipe.training.epochs, recipe.training.learning_rate) == (5, 0.001)
    assert recipe.model == tiny().model


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("training.epocs=3", "Did you mean training.epochs?"),
        ("epochs=3", "Did you mean training.epochs?"),
        ("training.dropout=0", "Did you mean model.dropout?"),
        ("modles=4", "Did you mean models?"),
        ("preset=tiney", "Did you mean tiny?"),
        ("backend=xyz", "Choose from native"),
        ("models=5", "even number of at least 2, not 5"),
        ("models=0", "even number of at least 2, not 0"),
        ("training.epochs=many", "training.epochs should be a valid integer"),
        ("training.epochs=0", "training.epochs must be above 0"),
        ("training.learning_rate=nan", "training.learning_rate must be above 0"),
        ("model.heads=5", "a multiple of model.heads (5)"),
        ("model.norm=both", "model.norm should be 'post' or 'pre'"),
        ("shard_size=0", "shard_size should be greater than 0"),
        ("columns=1", "two different names"),
        ("epochs", "write KEY=VALUE"),
    ],
)
def test_bad_settings_are_named(assignment, message):
    with pytest.raises(InputError, match=re.escape(message)):
        settle(assignment)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nmodel:\n  widht: 8\n", "run.yaml, line 3: .* Did you mean model.width"),
        ("seed: 1\nmodel:\n  dropout: 2\n", "run.yaml, line 3: model.dropout must be"),
        ("seed: 1\nmodels: [\n", "run.yaml, line 3: this is not YAML"),
        ("- seed\n", "run.yaml: expected lines of"),
    ],
)
def test_a_fault_in_a_file_is_located(text, message, tmp_path):
    (tmp_path / "run.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        settle(config=from_file(tmp_path / "run.yaml"))


def test_the_manual_has_every_setting_and_the_presets_true_values():
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    keys = "".join(row.split("|")[1] for row in manual.splitlines() if row.startswith("|"))
    for field in fields(Settings):
        assert f"`{field.name}`" in keys
    presets = [flatten(asdict(preset())) for preset in PRESETS.values()]
    for key in presets[0]:
        values = " | ".join(str(preset[key]).lower().replace("none", "null") for preset in presets)
        assert f"| `{key}` | {values} |" in manual
