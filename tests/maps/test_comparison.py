import polars as pl
import pytest

from memcart.errors import InputError
from memcart.maps.comparison import ComparedMap, compare
from memcart.maps.table import aggregate
from tests.maps.simulated import World


def side(world, rounds, seed, langs="en-de", source="source {}"):
    line = pl.int_range(1, pl.len() + 1)
    table = aggregate(world.rounds(rounds)).with_columns(
        line=line, source=pl.format(source, line), target=pl.format(langs + " {}", line)
    )
    return ComparedMap(table, f"langs:{langs}|corpus:0|models:{2 * rounds}|split:pair|seed:{seed}")


@pytest.mark.parametrize("rounds", [(4, 4), (3, 10)])
def test_two_runs_of_one_recipe_differ_only_by_noise(rounds):
    world = World()
    _, found = compare(side(world, rounds[0], 1), side(world, rounds[1], 2))
    assert found["cm"]["pearson"] < 0.85
    assert found["cm"]["corrected"] > 0.98
    assert found["within_noise"] == pytest.approx(0.95, abs=0.015)
    assert found["warnings"] == []


def test_a_planted_difference_comes_first_across_languages_spacing_and_order():
    world = World()
    german = side(world, 8, 1)
    world.tm = world.tm + 0.2
    world.tm[6] -= 0.4  # So it moves as far as the rest, but against them.
    dutch = side(world, 8, 2, "en-nl", " source\xa0 {}")
    pairs, found = compare(german, ComparedMap(dutch.table[:3000].reverse(), dutch.signature))
    assert (len(pairs), found["matched_by"]) == (3000, ["source"])
    assert pairs["target_a", "target_b"].row(0) == ("en-de 7", "en-nl 7")
    assert found["differences"] == {"langs": ["en-de", "en-nl"], "seed": ["1", "2"]}


@pytest.mark.parametrize("column", ["pair_id", "doc|id"])
def test_two_languages_that_are_split_by_a_column_with_one_seed_share_their_splits(column):
    sides = [side(World(), 4, 1, langs) for langs in ("en-de", "en-nl")]
    by_column = [
        ComparedMap(s.table, s.signature.replace("split:pair", f"split:{column}")) for s in sides
    ]
    assert compare(*sides)[1]["warnings"] == []
    assert "share splits" in compare(*by_column)[1]["warnings"][0]


def test_what_cannot_be_told_is_null_or_said():
    world = World()
    _, found = compare(side(world, 1, 1), side(world, 4, 2))
    assert (found["within_noise"], found["cm"]["corrected"]) == (None, None)
    _, found = compare(side(world, 4, 1), side(world, 4, 1))
    assert (found["within_noise"], found["cm"]["corrected"]) == (None, None)
    assert "share splits" in found["warnings"][0]
    with pytest.raises(InputError, match="share 0 pairs"):
        compare(side(world, 2, 1), side(world, 2, 2, source="other {}"))
