"""Ablation and distillation, with real models."""

import shlex
import sys

import polars as pl
import pytest

import memcart
from memcart.analysis.trials.comet import comet_scores
from tests.generated import cipher_pairs, write_tsv
from tests.helpers import written

# It stands in for comet-score, whose options and last lines it has. The score is exact matches.
SCORER = """
import argparse, operator
parser = argparse.ArgumentParser()
for flag in "-s", "-r", "-t":
    parser.add_argument(flag, nargs="+")
given = parser.parse_args()
for file in given.t:
    same = list(map(operator.eq, open(file), open(given.r[0])))
    print(f"{file}\\tSegment 0\\tscore: 0.1234")
    print(f"{file}\\tscore: {sum(same) / len(same):.4f}")
"""
COMET = shlex.join([sys.executable, "-c", SCORER])


@pytest.fixture(scope="module")
def test_set(tmp_path_factory):
    """Its first three sources are in training."""
    pairs = cipher_pairs(3) + cipher_pairs(30, seed=7)
    return write_tsv(tmp_path_factory.mktemp("test") / "xx-yy.tsv", pairs)


def test_the_scores_of_comet_are_read_for_each_system():
    pairs = pl.DataFrame({"source": ["a", "b"], "target": ["x\ny", "z"]})
    assert comet_scores(COMET, pairs, [["x y", "no"], ["x y", "z"]]) == [0.5, 1]
    with pytest.raises(memcart.RunError, match="It said: no weights"):
        comet_scores(shlex.join([sys.executable, "-c", "exit('no weights')"]), pairs, [["", ""]])


def test_ablation_reports_each_region_and_resumes(run, shared_ray, test_set, capsys):
    options = "--regions", "0,0 1,1", "--remove", "40%", "--seeds", "2"
    memcart.command("ablate", run / "xx-yy", test_set, *options)
    said = capsys.readouterr()
    assert "3 test pairs of 33 occur in training" in said.err
    assert "nrefs:1|case:mixed|eff:no|tok:13a" in said.out
    before = written(run, "xx-yy/extra/**/*.json")
    again = {"regions": [(0, 0), (1, 1)], "remove": 0.4, "seeds": 2, "comet": COMET}
    summary = memcart.ablate(run, "xx-yy", test=test_set, **again)
    assert written(run, "xx-yy/extra/**/*.json") == before
    low, high, control = summary["arms"]
    assert low["gs"] < control["gs"] < high["gs"]
    assert [arm["share"] for arm in summary["arms"]] == pytest.approx([0.4] * 3, abs=0.01)
    models = pl.read_csv(f"{summary['folder']}/models.csv")
    assert models.columns[3:] == ["bleu", "chrf", "log_probability", "insertion", "comet"]
    assert models["log_probability"].n_unique() == 6
    first = summary["differences"][0]
    assert first["difference"] == pytest.approx(
        models["bleu"][:2].mean() - models["bleu"][4:].mean()
    )


def test_a_selection_of_the_planted_exceptions_is_worse_than_chance(run, test_set):
    lines = [n for n, pair in enumerate(cipher_pairs(400, 40), 6) if pair.is_exception]
    memcart.select(run, "xx-yy", lines=lines, to=run / "exceptions.xx", record=False)
    summary = memcart.ablate(run, "xx-yy", test=test_set, train_on=run / "exceptions.yy", seeds=1)
    assert summary["arms"][0]["pairs"] == 40
    (row,) = [row for row in summary["differences"] if row["measure"] == "log_probability"]
    assert row["difference"] < 0
    assert row["low"] is None


def test_students_learn_the_teachers_outputs(run, test_set):
    summary = memcart.distil(run, "xx-yy", test=test_set, seeds=1, teacher={"training.epochs": 40})
    means = {row["arm"]: row for row in summary["means"]}
    assert list(means) == ["teacher", "baseline", "student", "adaptive student"]
    assert means["teacher"]["replication"] > means["baseline"]["replication"]
    assert len({row["log_probability"] for row in means.values()}) == 4
    teacher = pl.read_csv(f"{summary['folder']}/models.csv")["folder"][0]
    pairs = memcart.load_map(run, "xx-yy").drop_nulls("cm")["source", "target"]
    audited = memcart.audit(teacher, pairs, out=run / "audit")["rates"][0]["percent"]
    assert audited == pytest.approx(means["teacher"]["replication"], abs=1)
    regions = pl.read_csv(f"{summary['folder']}/regions.csv")
    parts = regions.filter(pl.col("region").str.starts_with("CM"), measure="replication")
    assert parts.group_by("model").agg(pl.sum("pairs"))["pairs"].to_list() == [404] * 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ablate RUN TEST", "Give one of"),
        ("ablate RUN --grid 2", "Name a test set"),
        ("ablate RUN TEST --regions 2,1", "from 0 to 1"),
        ("ablate RUN TEST --grid 2 --remove 100%", "takes all pairs"),
        ("ablate RUN TEST --grid 2 --comet no-such-scorer", "no such program"),
        ("ablate RUN TEST --train-on TEST", "from outside this run's corpus"),
        ("ablate RUN TEST --grid 2 --set models=2", "no analysis setting"),
        ("distil RUN TEST --teacher training.epoch=2", "Did you mean training.epochs"),
    ],
)
def test_a_mistake_is_named_before_any_training(run, test_set, refused, line, message):
    paths = {"RUN": run / "xx-yy", "TEST": test_set}
    assert message in refused(*(paths.get(word, word) for word in line.split()))
