"""`memcart select`, on a real run."""

import shutil

import openpyxl
import polars as pl
import pytest

import memcart
from memcart.analysis.selection import SUBWORDS, TWIN, Criteria, control_for, nearest, select


@pytest.fixture
def table(mapped):
    return memcart.load_map(mapped, "xx-yy").drop_nulls("cm")


@pytest.fixture
def selected(mapped, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(*options, to="out.parquet"):
        memcart.command(
            "select", mapped / "xx-yy", *options, "--to", to, "--overwrite", "--no-record"
        )
        return pl.read_parquet(to)["line"].to_list() if to.endswith(".parquet") else None

    return command


def test_a_selection_and_its_complement_are_all_usable_pairs(selected, table):
    options = "--where", "cm > 0.01 and age >= 50"
    inside, outside = selected(*options), selected(*options, "--complement")
    assert inside == table.filter(pl.col("cm") > 0.01, pl.col("age") >= 50)["line"].to_list() != []
    assert sorted(inside + outside) == table["line"].to_list()


def test_polygon_and_top(selected, table):
    middle = round(table["tm"].median(), 4)
    right = table.filter(pl.col("tm") > middle)
    polygon = "--polygon", f"{middle},0 1,0 1,1 {middle},1"
    assert selected(*polygon) == right["line"].to_list()
    lowest = right.bottom_k(round(len(right) / 10), by="gs")["line"].sort().to_list()
    assert selected(*polygon, "--top", "10%", "--by", "-gs") == lowest
    assert selected(*polygon, "--top", len(lowest), "--by", "-gs") == lowest


def test_budgets_and_controls_count_subwords_and_keep_twins():
    n = pl.int_range(600)
    table = pl.select(line=n, cm=n // 2, **{TWIN: n // 2, SUBWORDS: 1 + n // 60})
    chosen = select(table, Criteria(budget=250, by="cm"))
    assert chosen["line"].to_list() == list(range(576, 600))
    controls = [control_for(chosen, table, seed) for seed in (1, 1, 2)]
    assert controls[0].equals(controls[1])
    assert not controls[0].equals(controls[2])
    at_random = select(table, Criteria(budget=240))
    assert 220 < at_random[SUBWORDS].sum() <= 240
    assert len(at_random) == 2 * at_random[TWIN].n_unique() > len(chosen)
    for control in controls:
        assert 230 < control[SUBWORDS].sum() <= 240
        assert len(control) >= 2 * control[TWIN].n_unique() - 1 > len(chosen)


@pytest.fixture
def with_many_twins():
    """273 pairs of five subwords. The third highest has 60 copies, whose scores differ a little."""
    twins = [0, 1, *[2] * 60, *range(3, 214)]
    table = pl.DataFrame({"line": range(273), TWIN: twins, SUBWORDS: 5})
    score = 1 - pl.col(TWIN) / 300 + pl.col("line") / 10**6
    return table.with_columns(cm=score, tm=score, gs=0)


def test_the_top_takes_a_large_group_of_twins_whole(with_many_twins):
    assert select(with_many_twins, Criteria(top="10%"))["line"].to_list() == list(range(62))
    assert len(select(with_many_twins, Criteria(top="2"))) == 2


def test_a_large_group_of_twins_does_not_end_a_budget_a_region_or_a_control(with_many_twins):
    expected = [0, 1, *range(62, 80)]
    assert select(with_many_twins, Criteria(budget=100, by="cm"))["line"].to_list() == expected
    assert nearest(with_many_twins, (1, 0), 100)["line"].to_list() == expected
    for seed in range(30):
        assert len(control_for(with_many_twins[100:200], with_many_twins, seed)) == 100


def test_a_name_that_is_both_the_users_and_a_feature_must_be_spelt_out(mapped, tmp_path):
    folder = shutil.copytree(mapped, tmp_path / "run", ignore=shutil.ignore_patterns("mlflow*"))
    lines = memcart.load_map(folder, "xx-yy")[["line"]]
    lines.with_columns(age=-pl.col("line")).write_parquet(folder / "xx-yy/features.parquet")

    def count(where):
        options = {"to": tmp_path / "a.tsv", "overwrite": True, "record": False}
        return memcart.select(folder, "xx-yy", where=where, **options)["selection"]["pairs"]

    with pytest.raises(memcart.InputError, match="Write input_age for yours"):
        count("age < 3")
    assert count("input_age < 3") == 3
    assert count('column("feature:age") > -3') == 2


@pytest.mark.parametrize("name", ["out.tsv", "out.csv", "out.xlsx", "out.jsonl", "out.parquet"])
def test_what_is_written_reads_back_unchanged(selected, table, name):
    selected("--top", "100%", to=name)
    assert list(memcart.read_pairs(name, "xx-yy")) == table.select("source", "target").rows()


def test_a_link_does_not_lead_to_another_file(selected, tmp_path):
    (tmp_path / "work.xx").symlink_to("first.xx")
    selected("--top", "1%", to="work.xx")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["first.xx", "work.xx", "work.yy"]


def test_moses_stays_aligned_and_csv_is_exact(selected, table, capsys):
    selected("--top", "100%", "--control", "control.csv", to="out.xx")
    expected = table.select("source", pl.col("target").str.replace("\n", " ")).rows()
    assert list(memcart.read_pairs(["out.xx", "out.yy"])) == expected
    assert pl.read_csv("control.csv").select("source", "target").row(1) == ("=1+1", "@SUM(A1)")
    said = capsys.readouterr().err
    assert "spaces in 1 target" in said
    assert "2 cells" in said


def test_every_text_of_a_workbook_is_a_text_cell(selected, table):
    selected("--top", "100%", to="out.xlsx")
    head, *rows = openpyxl.load_workbook("out.xlsx").active.iter_rows()
    assert [cell.value for cell in rows[1][:3]] == ["=1+1", "@SUM(A1)", 2]
    assert {cell.data_type for row in (head, *rows) for cell in row[:2]} == {"s"}
    assert [row[3].value for row in rows] == pytest.approx(table["tm"].to_list())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--to a.tsv", "Say which pairs"),
        ("--where cm --to a.tsv", "needs a condition"),
        ("--top 1.5 --to a.tsv", "is not a share"),
        ("--polygon 0,0;1,1 --to a.tsv", "three or more corners"),
        ("--top 1% --by source --to a.tsv", "needs a number"),
        ("--top 1% --to a.ods", "must end in"),
        ("--top 1% --to a.xx --control a.yy", "the same file"),
        ("--top 1% --to a.tsv --control mine.yy/b.tsv", "cannot be written"),
        ("--top 1% --to out/", "must end in"),
        ("--top 1% --to mine.xx", "mine.yy exists"),
        ("--lines mine.yy --to a.tsv", "mine.yy, line 2: 5 is not the line of a usable pair"),
    ],
)
def test_a_fault_is_named_and_nothing_written(
    mapped, tmp_path, monkeypatch, capsys, options, message
):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "mine.yy").write_text("1\n5\n")
    with pytest.raises(SystemExit, match="2"):
        memcart.command("select", mapped, "--langs", "xx-yy", *options.split())
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [file]
    assert file.read_text() == "1\n5\n"
