import json
import shutil

import pytest

import memcart
from memcart.errors import InputError, RunError
from memcart.progress import Display
from memcart.studies.catalogue import STUDIES
from memcart.studies.phases import Options, read
from tests.helpers import mlflow_runs, written
from tests.pretrained import T5, at_hand


def status_of(*arguments):
    with pytest.raises(SystemExit) as ended:
        memcart.command("study", *arguments)
    return ended.value.code


def test_the_list_has_a_line_for_each(capsys):
    memcart.command("study")
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == [*STUDIES]


def test_help(capsys):
    memcart.command("study", "layers", "--help")
    text = capsys.readouterr().out
    assert "  memcart study layers " in text
    assert "--out DIR" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["layer"], "Did you mean layers?"),
        (["layers", "--out", "x"], "needs its FILE"),
        (["layers", "x.tsv"], "needs --out"),
        (["layers", "x.tsv", "--epoch", "3"], "No such option: --epoch"),
        (["layers", "x.tsv", "--out", "x", "--set", "epoch=3"], "Did you mean epochs?"),
        (
            ["phases", "x.tsv", "--out", "x", "--noise", "0,2"],
            "--noise should be less than 1",
        ),
    ],
)
def test_wrong_options(arguments, message, capsys):
    assert status_of(*arguments) == 2
    assert message in capsys.readouterr().err


def test_bad_input_leaves_nothing_behind(bert, topics, tagged, tmp_path):
    def refused(message, data=topics, name="phases", **options):
        with pytest.raises(InputError, match=message):
            memcart.study(name, data, out=tmp_path / "out", **{"model": bert} | options)
        assert not (tmp_path / "out").exists()

    (broken := tmp_path / "broken.conll").write_text("a O\n\nb PER\n")
    pairs = list(memcart.read_pairs(topics, "text-label"))
    refused(r"broken\.conll, line 3: expected a word and then a tag", broken)
    refused("is an encoder-decoder", model=at_hand(T5))
    refused("has no label 'stone'", validation=[("granite", "stone")])
    refused(
        "^`minority`: the training data has no label 'LOC'. It has person, place",
        tagged,
        minority="LOC",
    )
    refused("^`shots` is up to 95, but only", minority="fruit")
    refused("record 181: it has 602 tokens.* `max_tokens` 510", [*pairs, ("dog " * 600, "fruit")])
    refused("needs labels, but 180 examples have", columns="label,text")
    refused("must be labelled as FILE is", validation=tagged)
    refused("not tagged words", tagged, "layers")
    refused("not tagged words", topics, "layers", control_task=tagged)
    refused(r"a name that ends in \.conll", [("Paris", "B-place"), ("is", "O")] * 20)
    refused("Only 3 labels would be flipped", pairs[:30], "layers")


def test_an_unknown_header_is_doubted(bert, topics, tmp_path, capsys):
    rows = [f"{text},{label}" for text, label in memcart.read_pairs(topics, "text-label")]
    (file := tmp_path / "reviews.csv").write_text("\n".join(["review,sentiment", *rows]))
    for header, classes in (None, 4), (True, 3):
        options = Options(data=file, model=bert, header=header, out="-")
        assert len(read(options, Display()).train.classes) == classes
        assert ("If that row is a header" in capsys.readouterr().err) == (header is None)


def test_data_in_memory_is_only_named():
    assert Options(data=[("a", "b")], out="-").dump_result_options()["data"] == "a list"


def test_a_folder_with_other_files_is_refused(bert, topics, tmp_path):
    (tmp_path / "examples.csv").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        memcart.study("phases", topics, model=bert, out=tmp_path)


def test_a_study_resumes_and_is_logged(shared_ray, bert, topics, tmp_path, capsys):
    out = tmp_path / "out"
    command = "study", "phases", topics, "--model", bert, "--epochs", "2", "--out", out
    assert memcart.command(*command, "--noise", "0.2") == str(out)
    assert "average precision" in capsys.readouterr().out
    first, tables = written(out, "work/*/model.json"), (out / "epochs.csv").read_text()
    memcart.command(*command, "--noise", "0")
    assert not (out / "detection.csv").exists()
    memcart.command(*command, "--noise", "0.2")
    assert (out / "epochs.csv").read_text() == tables
    assert first.items() < written(out, "work/*/model.json").items()
    assert len(written(out, "work/*/model.json")) == 2

    copy = shutil.copytree(out, tmp_path / "copy")
    memcart.command("track", copy, "--tracking-uri", uri := f"sqlite:///{tmp_path}/other.db")
    client, runs = mlflow_runs(uri)
    study, training = runs["phases: copy"], runs["noise 0.2"]
    assert (study.info.status, study.data.params["epochs"]) == ("FINISHED", "2")
    assert "phases.png" in [file.path for file in client.list_artifacts(study.info.run_id)]
    assert study.data.metrics["detection/0.2/chance_precision"] > 0
    assert training.data.tags["mlflow.parentRunId"] == study.info.run_id
    assert len(client.get_metric_history(training.info.run_id, "loss")) == 2

    with pytest.raises(InputError, match="holds the study phases"):
        memcart.study("layers", topics, model=bert, out=out)
    with pytest.raises(RunError, match=r"diverged: .* Lower the learning rate"):
        memcart.study("phases", topics, model=bert, learning_rate=1e30, out=out)
    assert json.loads((out / "study.json").read_text())["status"] == "FAILED"
