"""`memcart score` and `memcart fairseq export`, on the models of real runs."""

import io
import json
import shutil

import numpy as np
import polars as pl
import pytest

import memcart
from memcart.analysis.audit.metrics import measure_pairs
from memcart.models.vocabulary import load_splitter
from tests.generated import cipher_pairs, write_tsv
from tests.helpers import memcart_command

PAIRS = cipher_pairs(200)


@pytest.fixture(scope="module", params=["native", "fairseq"])
def run(request, tmp_path_factory):
    """A folder with a corpus, a run and the export of its first model."""
    if request.param == "fairseq":
        request.getfixturevalue("fairseq")
    folder = tmp_path_factory.mktemp(request.param)
    corpus = write_tsv(folder / "xx-yy.tsv", PAIRS)
    options = {"backend": request.param, "preset": "smoke", "settings": {"keep_checkpoints": 1}}
    memcart.run(corpus, out=folder / "run", models=2, **options)
    memcart.command(
        "fairseq", "export", folder / "run/xx-yy/models/000", "--out", folder / "exported"
    )
    return folder


@pytest.fixture
def command(run, monkeypatch, capsys):
    """Gives the exit status, standard output and standard error."""
    monkeypatch.chdir(run)

    def command(line):
        capsys.readouterr()
        try:
            memcart.command(*line.split())
        except SystemExit as ended:
            return ended.code, *capsys.readouterr()
        return 0, *capsys.readouterr()

    return command


def table(output):
    return pl.read_csv(io.StringIO(output), separator="\t")


def scores_in(run):
    return memcart.load_scores(run / "run", models=[0])["likelihood"]


@pytest.mark.parametrize("model", ["run/xx-yy/models/000", "exported/checkpoint.pt"])
def test_the_scores_are_those_of_the_run(run, command, model):
    status, output, errors = command(f"score {model} xx-yy.tsv")
    assert (status, errors) == (0, "")
    scores = table(output)
    assert scores["line"].to_list() == list(range(1, 201))
    np.testing.assert_allclose(scores["likelihood"], scores_in(run), rtol=1e-4)
    means = [np.mean(json.loads(tokens)) for tokens in scores["log_probs"]]
    np.testing.assert_allclose(np.exp(means), scores_in(run), rtol=1e-4)


def test_bf16_is_close_but_not_the_same(run, command):
    _, output, _ = command("score exported/checkpoint.pt xx-yy.tsv --precision bf16")
    assert 1e-5 < (table(output)["likelihood"] - scores_in(run)).abs().mean() < 0.005


def test_stock_fairseq_generate_loads_the_export(run, command, fairseq):
    cut = load_splitter(run / "exported/sentencepiece.model")
    for language, side in ("xx", "source"), ("yy", "target"):
        lines = (" ".join(cut(getattr(pair, side))) for pair in PAIRS)
        (run / f"test.{language}").write_text("\n".join(lines))
    _, output, _ = command("score exported/checkpoint.pt test.xx test.yy --langs xx-yy")
    np.testing.assert_allclose(table(output)["likelihood"], scores_in(run), rtol=1e-4)
    for line in (
        "preprocess -s xx -t yy --testpref test --joined-dictionary --srcdict exported/dict.xx.txt",
        "generate data-bin --path exported/checkpoint.pt --score-reference --cpu",
    ):
        done = memcart_command("fairseq", *line.split(), cwd=run)
        assert done.returncode == 0, done.stderr
    rows = [line.split("\t") for line in done.stdout.split("\n") if line.startswith("H-")]
    in_bits = {int(tag[2:]): float(score) for tag, score, _ in rows}
    np.testing.assert_allclose([2 ** in_bits[n] for n in range(200)], scores_in(run), rtol=1e-4)


def test_odd_pairs_keep_their_lines_and_uncut_text_is_noticed(run, command, tmp_path):
    for file in "checkpoint.pt", "dict.xx.txt", "dict.yy.txt":
        shutil.copy(run / "exported" / file, tmp_path)
    (tmp_path / "xx-yy.tsv").write_text(f"bake\t\n{'bake ' * 5000}\tsumo\nbake\tsumo\n")
    _, output, errors = command(f"score {tmp_path}/checkpoint.pt {tmp_path}/xx-yy.tsv")
    assert table(output)["likelihood"].is_null().to_list() == [False, True, False]
    assert "Not scored: 1 pair" in errors
    assert "tokens are in no dictionary" in errors


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("score run xx-yy.tsv", "is not a model's folder"),
        ("score run/xx-yy/models/001 xx-yy.tsv", "keep_checkpoints"),
        ("score run/xx-yy/models/007 xx-yy.tsv", "not trained yet"),
        ("score nothing.pt xx-yy.tsv", "nothing.pt: there is no such file"),
        ("score exported/checkpoint.pt xx-yy.tsv --dictionaries run", "no run/dict.xx.txt"),
        ("score exported/checkpoint.pt xx-yy.tsv --sentencepiece xx-yy.tsv", "not a SentencePiece"),
        ("fairseq export run/xx-yy/models/000 --out exported", "exists already"),
    ],
)
def test_mistakes_are_named(command, line, message):
    status, output, errors = command(line)
    assert (status, output) == (2, "")
    assert message in errors


def test_a_dictionary_of_another_model_is_refused(run, command, tmp_path):
    (tmp_path / "dict.xx.txt").write_text("a 1\nb 1\n")
    status, _, errors = command(f"score exported/checkpoint.pt xx-yy.tsv --dictionaries {tmp_path}")
    assert status == 2
    assert "gives 6 ids" in errors


def test_a_model_and_its_export_translate_alike_line_for_line(run, command):
    sentences = [PAIRS[0].source, " ", PAIRS[1].source, "ba " * 2000]
    (run / "input.txt").write_text("\n".join(sentences))
    status, output, errors = command("translate run/xx-yy/models/000 input.txt --beam 2")
    assert (status, [bool(line) for line in output.splitlines()]) == (0, [True, False] * 2)
    assert "Left empty: 1 sentence" in errors
    exported = memcart.translate("exported/checkpoint.pt", sentences, beam=2, langs="xx-yy")
    assert exported == output.splitlines()


def test_signals_and_distillation_work_with_either_backend(run, tmp_path):
    """A fairseq checkpoint does not tell its own size, and the teacher's is not the run's."""
    copy = shutil.copytree(run / "run", tmp_path / "run", ignore=shutil.ignore_patterns("mlflow*"))
    elsewhere = {"tracking_uri": f"sqlite:///{run}/run/mlflow.db"}
    memcart.signals(copy, settings=elsewhere)
    assert pl.read_parquet(copy / "xx-yy/signals.parquet")["late_gain"].mean() > 0
    found = memcart.distil(copy, test=[("ba be", "su so")], seeds=1, settings=elsewhere)
    teacher = pl.read_csv(f"{found['folder']}/models.csv")["folder"][0]
    assert memcart.translate(teacher, ["ba be"]) != [""]


def test_an_audit_counts_a_models_own_outputs_as_replicated(run, command):
    sources = [pair.source for pair in PAIRS[:20]]
    outputs = memcart.translate("run/xx-yy/models/000", sources, beam=1)
    pairs = list(zip(sources, outputs[:15] + ["other"] * 5, strict=True))
    found = memcart.audit("exported/checkpoint.pt", pairs, langs="xx-yy", out="audit")
    assert found["rates"][0] == {"measure": "replication", "cases": 15, "pairs": 20, "percent": 75}
    cut = load_splitter(run / "exported/sentencepiece.model")
    pieces = [[" ".join(cut(side)) for side in pair] for pair in pairs]
    again = memcart.audit("exported/checkpoint.pt", pieces, langs="xx-yy", out="audit")
    assert again["rates"] == found["rates"]
    assert "of 100)" in command("audit run/xx-yy/models/000 --out audit")[1]
    assert "CM over 0.4" in pl.read_csv(run / "audit/rates.csv")["region"]
    assert "holds other files" in command("audit run/xx-yy/models/000 --out exported")[2]


def test_an_interrupted_audit_resumes(run, tmp_path, monkeypatch):
    def audit(name):
        return memcart.audit(run / "run/xx-yy/models/000", out=tmp_path / name)["rates"]

    def fail_on_the_second(translate, sources, targets):
        batches.append(sources)
        if len(batches) == 2:
            raise KeyboardInterrupt
        return measure_pairs(translate, sources, targets)

    monkeypatch.setattr("memcart.analysis.audit.analysis._AT_ONCE", 40)
    undisturbed, batches = audit("undisturbed"), []
    monkeypatch.setattr("memcart.analysis.audit.analysis.measure_pairs", fail_on_the_second)
    with pytest.raises(KeyboardInterrupt):
        audit("resumed")
    assert audit("resumed") == undisturbed
    first, interrupted, repeated, last = batches
    assert first != interrupted == repeated != last


def test_score_returns_a_frame_in_python(run):
    frame = memcart.score(run / "run/xx-yy/models/000", run / "xx-yy.tsv")
    stored = memcart.load_scores(run / "run", models=[0])
    assert frame["line"].equals(stored["line"])
    assert frame["likelihood"].to_list() == pytest.approx(stored["likelihood"].to_list(), rel=1e-4)
    assert frame["log_probs"].list.mean().exp().to_list() == pytest.approx(
        frame["likelihood"].to_list(), rel=1e-5
    )
