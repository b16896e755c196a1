from datetime import date

import polars as pl
import pytest

from memcart import InputError
from memcart.analysis.expressions import evaluate

TABLE = pl.DataFrame(
    {
        "line": [1, 2, 3],
        "cm": [-0.1, 0.3, 0.6],
        "source": ["A (b", "cd", "e"],
        "a b": ["NaN", " 2016", None],
        "few": pl.Series([1, 2, 5], dtype=pl.UInt8),
        "odd": [0.0, float("nan"), 1.0],
        "day": [date(2014, 1, 1), date(2020, 1, 1), None],
    }
)


@pytest.mark.parametrize(
    ("condition", "lines"),
    [
        ("0.2 < cm < 0.5", [2]),
        (" cm < -0.05 or not (cm <= 0.3 and line != 3)", [1, 3]),
        ("abs(cm) * 2 - 1 / 4 < 0", [1]),
        ("'a (' in lower(source)", [1]),
        ("source not in ['cd', 'e']", [1]),
        ("len(source) - 3 < 0", [2, 3]),
        ("number(column('a b')) >= 2015", [2]),
        ("column('a b') is None", [3]),
        ("few - 3 < 0", [1, 2]),
        ("odd > 0.5 or 0 / odd > 1", [3]),
        ("day > '2019-06-01'", [2]),
        ("source in ('e cd')", []),
        (r"matches(source, '\bcd\b|\(')", [1, 2]),
        (r"not matches(column('a b'), r'^\s\d{4}$')", [1]),
        ("1 < 2", [1, 2, 3]),
    ],
)
def test_conditions(condition, lines):
    assert TABLE.filter(evaluate(condition, TABLE, "--where"))["line"].to_list() == lines


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("mc > 0", "there is no column mc. There are line, cm"),
        ("cm > 0.3 & line < 2", "0.3 & line is not understood"),
        ("cm = 1", "not an expression"),
        ("source.upper() == 'E'", "not understood"),
        ("9 ** 9 ** 9 > cm", "not understood"),
        ("source > 3", "cannot compare"),
        ("day > 2019", "cannot compare"),
        ("matches(source, '(a')", r"pattern \(a is not a valid regular expression: unclosed group"),
        ("matches(source, '(?<=a)b')", "look-around"),
        ("matches(source, '((a{99}){99}){999}')", "size limit"),
        ("matches(source, source)", "not understood"),
        ("", "not an expression"),
        pytest.param("-" * 5000 + "cm", "not an expression", id="deep"),
    ],
)
def test_a_fault_is_named(condition, message):
    with pytest.raises(InputError, match=message):
        evaluate(condition, TABLE, "--where")


def test_nothing_is_run(tmp_path):
    with pytest.raises(InputError, match="not understood"):
        evaluate(f"open({str(tmp_path / 'made')!r}, 'w')", TABLE, "--where")
    assert not (tmp_path / "made").exists()
