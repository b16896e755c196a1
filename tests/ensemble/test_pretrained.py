"""Whole runs that fine-tune a pretrained model."""

import json

import polars as pl
import pytest

import memcart
from memcart.config import from_arguments, from_mapping, parse_request
from memcart.ensemble.preparation import ingest
from memcart.errors import InputError
from memcart.models.pretrained import recipe
from memcart.progress import Display
from memcart.results.identity import Identity
from tests.helpers import mlflow_runs, written
from tests.pretrained import CHAT, GPT, at_hand, shrunk, small_bert, small_gpt


@pytest.mark.slow
def test_prompts_and_responses(tmp_path):
    known = [
        (f"What comes after {n}, {n + 1}, {n + 2}?", f"{n}, {n + 1}, {n + 2}, {n + 3}")
        for n in range(12)
    ]
    made_up = [(f"Name {n}.", f"Zq{n * 37} vlork{chr(97 + n)}") for n in range(12)]
    rows = [{"prompt": p, "response": r} for p, r in [*known, ("Nothing?", ""), *made_up]]
    (file := tmp_path / "answers.jsonl").write_text("\n".join(map(json.dumps, rows)))
    out, settings = (
        tmp_path / "run",
        {"shard_size": 15, "training.batch_size": 4, "training.epochs": 5},
    )
    options = {"name": "my-answers", "backend": f"hf:{at_hand(GPT)}", "preset": "lora", "models": 2}
    options |= {"out": out, "tokens": True, "settings": settings}
    summary = memcart.run(file, **options)["my-answers"]

    table = memcart.load_map(out)
    assert table["untuned"].is_null().arg_true().to_list() == [12]
    assert table["untuned"][:12].min() > table["untuned"][13:].max()
    assert summary["mean"]["tm"] > summary["mean"]["gs"] > summary["mean_untuned"]
    by_line = memcart.load_tokens(out).group_by("line", maintain_order=True)
    spelt = by_line.agg(pl.col("text").str.join(), pl.col("gs").log().mean().exp())
    assert spelt["text"].to_list() == table.drop_nulls("gs")["target"].to_list()
    assert spelt["gs"].to_list() == pytest.approx(table["gs"].drop_nulls().to_list(), rel=1e-3)
    assert mlflow_runs(f"sqlite:///{out}/mlflow.db")[1]["my-answers"].data.metrics["mean_untuned"]

    before = written(out, "*/scores/**/*.arrow")
    memcart.run(file, **options)
    assert written(out, "*/scores/**/*.arrow") == before
    with pytest.raises(InputError, match="langs was source-target and is now en-de"):
        memcart.run(file, langs="en-de", **options)
    memcart.command("select", out, "--where", "untuned >= 0", "--to", tmp_path / "all")
    assert len((tmp_path / "all.target").read_text().splitlines()) == 24


def test_a_map_of_conversations(tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 8}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 250}
    model = shrunk(CHAT, tmp_path / "model", **sizes)
    answers = [" international" * 80, " a" * 300, *(f"  Answer {n}." for n in range(22))]
    rows = [
        {"topic": f"topic {n}", "history": [[f"Hello {n}", "Hi"]], "prompt": "Why?", "response": a}
        for n, a in enumerate(answers)
    ]
    settings = {"prompt.template": "On {topic}: {source} {{now}}"}
    options = {"name": "chat", "backend": f"hf:{model}", "preset": "smoke", "models": 2}
    options |= {"out": (out := tmp_path / "run"), "tokens": True}
    with pytest.raises(InputError, match=r"names \{topics\}, which is not a column"):
        memcart.run(rows, settings={"prompt.template": "{topics}"}, **options)
    summary = memcart.run(rows, settings=settings, **options)["chat"]

    assert len(answers[0]) > 1000
    assert summary["set_aside"] == {"too many tokens": 1}
    table = memcart.load_map(out)
    assert table["set_aside"].is_not_null().arg_true().to_list() == [3]
    assert table["source"][0] == "topic 0: Hello 0"
    scores = memcart.load_scores(out).join(table, "line")
    halves = scores.group_by("model", "conversation_number").agg(pl.col("in_train").n_unique())
    assert halves["in_train"].max() == 1
    reading = {"name": "chat", "template": "{topic}: {source}"}
    again = memcart.score(out / "chat/models/000", rows[2:], settings=reading)["likelihood"]
    stored = scores.filter(pl.col("line") > 4, model=0).sort("line")["likelihood"]
    assert again.to_list() == pytest.approx(stored.to_list(), rel=1e-4)

    before = written(out, "*/scores/**/*.arrow")
    memcart.run(rows, settings=settings, **options)
    assert written(out, "*/scores/**/*.arrow") == before


def test_a_new_runs_preset_is_sized_to_its_usable_pairs(tmp_path, monkeypatch, capsys):
    rows = [(f"Question {n}?", "Yes." if n < 300 else "No. " * 40) for n in range(400)]
    options = {"name": "a", "backend": f"hf:{small_gpt(tmp_path / 'gpt')}", "out": tmp_path / "run"}

    def make_plan(settings):
        overrides = from_arguments("--{}", corpus=rows, **options) | from_mapping(settings, "test")
        return ingest(parse_request(overrides), Display())

    def read_sizes(plan):
        return [plan.design.recipes["a"]["training"][key] for key in ("batch_size", "epochs")]

    assert read_sizes(make_plan({})) == [4, 4]
    assert "about 152 updates, in 4 epochs with batches of 4" in capsys.readouterr().err
    assert read_sizes(make_plan({"training.batch_size": 32})) == [32, 4]
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(recipe, "fit_to_corpus", lambda preset, pairs: preset)
        plan = make_plan({})
    stored = {"design": plan.design, "preset_recipes": plan.preset_recipes}
    plan.folder.claim(Identity(id="0", vocabularies={}, precision="fp32", **stored))
    assert read_sizes(make_plan({})) == [16, 3]


def test_a_classifiers_map_finds_flipped_labels(tmp_path):
    words = {"animal": ["dog", "cat"], "colour": ["red", "blue"], "fruit": ["apple", "pear"]}
    rows = [[label, f"{choices[n % 2]} {n}"] for n in range(60) for label, choices in words.items()]
    flipped = [10, 50, 100, 150]
    for row in flipped:
        rows[row][0] = rows[row + 1][0]
    pl.DataFrame(rows, ["label", "text"], orient="row").write_csv(file := tmp_path / "topics.csv")
    out, backend = tmp_path / "run", f"hf:{small_bert(tmp_path / 'bert')}"
    settings = {"training.learning_rate": 1e-3, "training.epochs": 8, "training.batch_size": 16}
    memcart.run(file, name="topics", backend=backend, models=2, out=out, settings=settings)

    table = memcart.load_map(out)
    assert "untuned" not in table.columns
    assert sorted(table["suspect"].arg_sort(descending=True)[:4]) == flipped
    assert table["suspect"][flipped].min() > 0 > table["suspect"].median()
    assert memcart.clean(out).filter(reason="wrong label")["line"].to_list() == [
        row + 1 for row in flipped
    ]
    assert [*memcart.translate(out / "topics/models/000", ["dog 1", "pear 2"])] == [
        "animal",
        "fruit",
    ]
    metrics = mlflow_runs(f"sqlite:///{out}/mlflow.db")[1]["topics model 00"].data.metrics
    assert metrics["held_out_accuracy"] > 0.8
    with pytest.raises(InputError, match="the map's models classify"):
        memcart.ablate(out, test=file, grid=3)
    with pytest.raises(InputError, match="is a classifier"):
        memcart.audit(out / "topics/models/000", out=tmp_path / "audit")
    memcart.features(out)
    features = pl.read_parquet(out / "topics/features.parquet")
    assert features["back_translation_distance"].count() == 0


@pytest.mark.parametrize("name", ["../up", "commands", "a.b", ""])
def test_a_name_must_be_a_folders(tmp_path, name):
    with pytest.raises(InputError, match="cannot be a folder here"):
        memcart.run([("a", "b")], name=name, out=tmp_path)
