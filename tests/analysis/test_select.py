"""`memcart select`, on a real run."""

import polars as pl
import pytest

import memcart
from memcart.analysis.selection import SUBWORDS, TWIN, Criteria, control_for, select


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
    for part in *controls, select(table, Criteria(budget=240)):
        assert 220 < part[SUBWORDS].sum() <= 240
        assert len(part) == 2 * part[TWIN].n_unique() > len(chosen)


@pytest.mark.parametrize("name", ["out.tsv", "out.jsonl", "out.parquet"])
def test_what_is_written_reads_back_unchanged(selected, table, name):
    selected("--top", "100%", to=name)
    assert list(memcart.read_pairs(name, "xx-yy")) == table.select("source", "target").rows()


def test_a_link_does_not_lead_to_another_file(selected, tmp_path):
    (tmp_path / "work.xx").symlink_to("first.xx")
    selected("--top", "1%", to="work.xx")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["first.xx", "work.xx", "work.yy"]


def test_moses_stays_aligned_and_csv_holds_no_formula(selected, table, capsys):
    selected("--top", "100%", "--control", "control.csv", to="out.xx")
    expected = table.select("source", pl.col("target").str.replace("\n", " ")).rows()
    assert list(memcart.read_pairs(["out.xx", "out.yy"])) == expected
    assert pl.read_csv("control.csv").select("source", "target").row(1) == ("'=1+1", "'@SUM(A1)")
    said = capsys.readouterr().err
    assert "spaces in 1 target" in said
    assert "2 cells" in said


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--to a.tsv", "Say which pairs"),
        ("--where cm --to a.tsv", "needs a condition"),
        ("--top 1.5 --to a.tsv", "is not a share"),
        ("--polygon 0,0;1,1 --to a.tsv", "three or more corners"),
        ("--top 1% --by source --to a.tsv", "needs a number"),
        ("--top 1% --to a.xlsx", "must end in"),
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
    (own := tmp_path / "mine.yy").write_text("1\n5\n")
    with pytest.raises(SystemExit, match="2"):
        memcart.command("select", mapped, "--langs", "xx-yy", *options.split())
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [own]
    assert own.read_text() == "1\n5\n"
