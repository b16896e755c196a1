"""What a page is given."""

from datetime import date

import polars as pl
import pytest

from memcart.report.page.measures import list_measures
from memcart.report.page.rows import EXTREME, MapFiles, read_map_rows


def measure(values):
    rows = pl.DataFrame({"extra": values}).with_columns(
        source=pl.lit(""), target=pl.lit(""), copies=1
    )
    return next((found for found in list_measures(rows) if found.key == "column:extra"), None)


def test_numbers_and_dates_in_text_are_scales():
    assert measure([*"12345678", " "]).values.to_list() == [*range(1, 9), None]
    years = measure([date(year, 7, 2) for year in range(2010, 2020)]).values
    assert years[0] == pytest.approx(2010.5, abs=0.01)


def test_few_values_are_labels_and_none_is_one_too():
    found = measure([10, 10, 9, None])
    assert (found.categories, found.values.to_list()) == (["9", "10"], [1, 1, 0, 3])
    assert measure([None, None]) is None


def test_a_repeated_source_gets_its_share_of_a_sample(tmp_path):
    line = pl.int_range(4000)
    source = pl.when(line % 2 == 0).then(pl.lit("Yes.")).otherwise(line.cast(str))
    rows = pl.select(line=line, source=source, **dict.fromkeys(EXTREME, line / 4000))
    rows.write_parquet(tmp_path / "map")
    sample = read_map_rows(MapFiles({"pairs": 4000}, tmp_path / "map"), 400)
    assert (sample["source"] == "Yes.").mean() == pytest.approx(0.5, abs=0.1)
