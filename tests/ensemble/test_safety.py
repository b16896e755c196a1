"""Under default settings, nothing is silently wrong, lost or sent away."""

import json
import os
import random
import shutil
import stat

import polars as pl
import pytest

import memcart
from tests.helpers import assert_same_map, free_port, mlflow_runs, written

CHECKPOINTS = "*/models/*/*/*.safetensors"


def flip_a_bit(file, position=None):
    content = bytearray(file.read_bytes())
    content[len(content) // 2 if position is None else position] ^= 0x10
    file.write_bytes(content)


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit, match="2"):
        memcart.command(*arguments)
    return "".join(capsys.readouterr())


@pytest.mark.parametrize(
    "pattern",
    [
        "xx-yy/scores/001/*/*",
        "xx-yy/splits/*",
        "xx-yy/corpus/*/*",
        "xx-yy/vocabulary/*/*",
        "xx-yy/map.parquet",
        "xx-yy/map.png",
        "xx-yy/map.html",
        "xx-yy/summary.json",
        "run.json",
        "run.backup.json",
    ],
)
def test_a_file_with_a_flipped_bit_is_made_again_without_training(run, copy, finished, pattern):
    before, damaged = written(copy, CHECKPOINTS), {}
    for file in copy.glob(pattern):
        flip_a_bit(file)
        damaged[file] = file.read_bytes()
    if "/*" in pattern:
        (copy / "xx-yy/summary.json").unlink()  # So that the map is made from those files.
    run(copy)
    assert damaged
    assert all(file.read_bytes() != content for file, content in damaged.items())
    assert written(copy, CHECKPOINTS) == before
    assert_same_map(copy, finished)


def test_a_damaged_map_never_loads_as_other_data(copy):
    file, positions = copy / "xx-yy/map.parquet", random.Random(0)
    whole = file.read_bytes()
    for _ in range(200):
        file.write_bytes(whole)
        flip_a_bit(file, positions.randrange(len(whole) - 40))
        with pytest.raises(memcart.InputError, match=r"map\.parquet is damaged"):
            memcart.load_map(copy)
    assert memcart.status(copy)["state"] != "done"


@pytest.mark.parametrize(
    "pattern", ["splits/round-000*", "scores/001/*/*", "models/001/model.json"]
)
def test_raw_scores_name_a_damaged_file(copy, pattern):
    (file,) = copy.glob(f"xx-yy/{pattern}")
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(memcart.InputError, match=f"{file.name} is damaged"):
        memcart.load_scores(copy)


def test_a_lower_number_of_models_keeps_the_better_map(run, copy, finished, capsys):
    before = written(copy, "xx-yy/map.*")
    assert run(copy, models=2, settings={"keep_checkpoints": "none"})["models"] == 4
    assert "the map has 4 models already" in capsys.readouterr().err
    assert written(copy, "xx-yy/map.*") == before
    assert memcart.status(copy)["done"] == 4
    assert not written(copy, CHECKPOINTS)


def test_a_lower_number_of_models_maps_a_run_that_has_no_map_yet(run, copy):
    for name in "summary.json", "map.parquet":
        (copy / "xx-yy" / name).unlink()
    assert run(copy, models=2, settings={"keep_checkpoints": "none"})["rounds"] == [0]
    assert not written(copy, CHECKPOINTS)


def test_analyses_of_an_earlier_map_are_marked_until_they_are_repeated(run, copy, capsys):
    def state():
        summary = json.loads((copy / "xx-yy/analyses/select-top/summary.json").read_text())
        tags = mlflow_runs(f"sqlite:///{copy}/mlflow.db")[1]["xx-yy select-top"].data.tags
        listed = memcart.status(copy)["pairs"]["xx-yy"]["stale_analyses"]
        return summary["stale"], tags.get("stale"), listed

    memcart.select(copy, top=5, to=copy / "top.tsv")
    assert state() == (False, None, [])
    run(copy, models=6)
    assert "analyses are of an earlier map" in capsys.readouterr().err
    assert state() == (True, "True", ["select-top"])
    memcart.select(copy, top=5, to=copy / "top.tsv", overwrite=True)
    assert state() == (False, None, [])


@pytest.mark.parametrize(
    "name", ["xx-yy/tokens.parquet", "xx-yy/map.html", "run.backup.json", "mlflow.db"]
)
def test_a_run_does_not_start_on_top_of_a_users_file(run, tmp_path, name):
    (file := tmp_path / name).parent.mkdir(exist_ok=True)
    file.write_text("mine")
    with pytest.raises(memcart.InputError, match=f"{file} is in the way"):
        run(tmp_path)
    assert file.read_text() == "mine"


def test_a_run_leaves_the_files_that_a_user_adds_later(run, copy):
    (copy / "commands/sub").mkdir()
    pl.DataFrame({"mine": [1]}).write_parquet(tokens := copy / "xx-yy/tokens.parquet")
    (notes := copy / "commands/notes.json").write_text('{"models":{},"bleu":false,"experiment":""}')
    (copy / "xx-yy/summary.json").unlink()
    run(copy)
    assert pl.read_parquet(tokens).columns == ["mine"]
    assert notes.exists()
    with pytest.raises(memcart.InputError, match="is in the way"):
        run(copy, tokens=True)
    assert pl.read_parquet(tokens).columns == ["mine"]


def test_features_replace_their_damaged_file_and_a_deleted_figure(copy):
    memcart.features(copy, back_translation="none", alignment=False)
    sound = pl.read_parquet(file := copy / "xx-yy/features.parquet")
    flip_a_bit(file)
    damaged = file.read_bytes()
    with pytest.raises(memcart.InputError, match="is damaged"):
        memcart.select(copy, where="digits > 0", to=copy / "a.tsv")
    picture = (figure := copy / "xx-yy/map.png").read_bytes()
    figure.unlink()  # The pages show it, and are written again.
    memcart.features(copy, back_translation="none", alignment=False)
    assert figure.read_bytes() == picture
    assert pl.read_parquet(file).equals(sound)
    assert [kept.read_bytes() for kept in copy.glob("xx-yy/*.damaged")] == [damaged]


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("precious.txt", "check CORPUS --langs xx-yy --dump precious.txt"),
        ("comparison.png", "compare . . --out ."),
        ("comparison.json", "compare . . --out ."),
        ("xx-yy/map.pdf", "report ."),
        ("xx-yy/map-without-text.html", "report ."),
        ("xx-yy/analyses/features/summary.json", "features . --back-translation none"),
        ("xx-yy/signals.parquet", "signals ."),
        (
            "xx-yy/analyses/features/tables.xlsx",
            "features . --back-translation none --no-alignment",
        ),
        ("sheet.xlsx", "labels draw . --to sheet.xlsx"),
    ],
)
def test_no_command_replaces_a_users_file(copy, corpus, monkeypatch, capsys, name, command):
    monkeypatch.chdir(copy)
    (file := copy / name).parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame({"id": [1], "mine": [2]}).write_parquet(file)
    content = file.read_bytes()
    assert str(file) in refusal(capsys, *command.replace("CORPUS", str(corpus)).split())
    assert file.read_bytes() == content


def test_commands_replace_their_own_files_and_keep_their_permissions(copy, corpus, monkeypatch):
    monkeypatch.chdir(copy)
    commands = [
        f"check {corpus} --langs xx-yy --dump pairs.jsonl --overwrite",
        "select . --top 5 --to top.tsv --overwrite",
        "compare . . --out .",
        "report .",
    ]
    for command in commands:
        memcart.command(*command.split())
    names = "pairs.jsonl", "top.tsv", "comparison.parquet", "xx-yy/map.html", "xx-yy/map.pdf"
    for name in names:
        (copy / name).chmod(0o600)
    before = written(copy, "**/*")
    for command in commands:
        memcart.command(*command.split())
    for file in (copy / name for name in names):
        assert written(copy, "**/*")[file] != before[file]
        assert stat.S_IMODE(file.stat().st_mode) == 0o600


def artifacts_in(store):
    return {file.name: file for file in store.glob("*-artifacts/*/artifacts/*")}


def test_another_store_gets_text_only_if_that_is_asked_for(run, copy, tmp_path, monkeypatch):
    (store := tmp_path / "shared").mkdir()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{store}/team.db")
    (copy / "xx-yy/map-without-text.html").unlink()
    run(copy)
    memcart.select(copy, top=5, to=tmp_path / "top.tsv")
    memcart.audit(copy / "xx-yy/models/000", out=tmp_path / "audit", settings={"sample": 20})
    assert set(artifacts_in(store)) == {"map-without-text.html", "map.png", "rates.png"}
    assert mlflow_runs(os.environ["MLFLOW_TRACKING_URI"])[1]["xx-yy"].data.metrics["mean_tm"] > 0
    everything = b"".join(file.read_bytes() for file in store.rglob("*") if file.is_file())
    sources = [source for source in memcart.load_map(copy)["source"] if len(source) > 15]
    assert sources
    assert not any(source.encode() in everything for source in sources)

    run(copy, settings={"log_text": True})
    memcart.command("track", tmp_path / "audit", "--log-text")
    assert {"map.html", "summary.json", "cases.csv"} <= set(artifacts_in(store))


@pytest.mark.parametrize(
    "uri",
    [
        "postgresql://alice@HOST/mlflow?password=FAKEQ1",
        "postgresql://alice:FAKEQ2/x@HOST/mlflow",
        "http://FAKEQ3token@HOST",
    ],
)
def test_the_secrets_of_a_store_are_neither_printed_nor_kept(copy, corpus, capsys, uri):
    uri = uri.replace("HOST", f"127.0.0.1:{free_port()}")
    options = f"--langs xx-yy --preset smoke --models 4 --out {copy} --tracking-uri {uri}"
    shutil.rmtree(copy / "commands")
    memcart.command("run", corpus, *options.split())
    printed = "".join(capsys.readouterr())
    assert "MLflow's records are incomplete" in printed
    assert "FAKEQ" not in printed + next(copy.glob("commands/*")).read_text()


@pytest.mark.parametrize(
    "command",
    [
        "run CORPUS --langs xx-yy --out s3://KEY:FAKEQ@bucket/run",
        "run CORPUS --langs xx-yy --out s3://KEY:FAKEQ/x@bucket/run",
        "check s3://KEY:FAKEQ@bucket/train.tsv --langs xx-yy",
        "status s3://bucket/run?secret=FAKEQ",
        "check CORPUS --langs xx-yy --dump s3://KEY:FAKEQ@bucket/pairs.jsonl",
        "run --config s3://KEY:FAKEQ@bucket/run.yaml",
        "run CORPUS --set postgresql://alice:FAKEQ@db/mlflow",
    ],
)
def test_credentials_in_a_uri_are_refused_without_being_shown(corpus, capsys, command):
    printed = refusal(capsys, *command.replace("CORPUS", str(corpus)).split())
    assert "***" in printed
    assert "FAKEQ" not in printed


def test_compare_deletes_no_file_of_the_users(finished, tmp_path):
    memcart.compare(finished, finished, out=tmp_path)
    (figure := tmp_path / "comparison.pdf").write_text("mine")
    memcart.compare(finished, finished, out=tmp_path)
    assert figure.read_text() == "mine"

    (tmp_path / "comparison.json").write_text('{"files": ["comparison.pdf"]}')
    with pytest.raises(memcart.InputError, match=r"comparison\.json is in the way"):
        memcart.compare(finished, finished, out=tmp_path)
    assert figure.read_text() == "mine"
