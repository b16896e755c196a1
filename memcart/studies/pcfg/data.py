"""The items and the training set of each test, either generated or read from a folder."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random

import polars as pl

from memcart.errors import InputError, require
from memcart.formatting import join_some, printable
from memcart.studies.pcfg import language
from memcart.studies.pcfg.language import EXCEPTIONS, HELD_OUT, TWINS, InputGenerator, Pair
from memcart.studies.table_folder import TableFolder
from memcart.studies.tables import Table

TABLES = {
    "task": "test",
    "systematicity": "systematicity_test",
    "productivity": "productivity_test",
    "equal": "substitutivity_test",
    "primitive": "substitutivity_test",
    "localism": "localism_sample",
    "overgeneralisation": "exceptions",
}
"""The name of the table that holds each test's items.

Substitutivity has two conditions, `equal` and `primitive`, which count as separate tests here.
"""
TRAINING_TABLES = "train", "train_sample"

_PRIMITIVE_SHARE = 0.001
_PUBLISHED_RATIO = 0.001


@dataclass(frozen=True)
class Split:
    """A test's items, and the pairs on which a system must be trained for that test."""

    items: pl.DataFrame
    """The items, with the columns `source` and `target`, which is the output by the rules.

    Substitutivity adds `source_twin`, and overgeneralisation adds `exception_target`.
    """
    training: Sequence[Pair] = ()


def generate_splits(
    tests: Collection[str],
    generator: InputGenerator,
    training: int,
    size: int,
    most: int,
    ratio: float,
) -> dict[str, Split]:
    """Generate the items and the training set of each test.

    `training` is the number of training examples, `size` the number of items in each test except
    overgeneralisation, `most` the maximum number of functions in a training input, and `ratio` the
    exception ratio. No test's data depends on which other tests are chosen.
    """
    seed, usual, composed = generator.random.random(), range(1, most + 1), range(2, most + 1)
    sources = generator.inputs(training + size, usual)
    pairs, known = (
        [(source, language.interpret(source)) for source in sources[size:]],
        {*sources[size:]},
    )

    def generate_items(test: str, test_generator: InputGenerator) -> pl.DataFrame:
        if test == "systematicity":
            return _tabulate_items(
                test_generator.inputs(size, composed, lambda s: bool(_find_pairs(s, HELD_OUT)))
            )
        if test == "localism":
            # An input needs two functions or more: with one, its only step is the input itself.
            return _tabulate_items(test_generator.inputs(size, composed, lambda s: s not in known))
        if test == "productivity":
            return _tabulate_items(test_generator.inputs(size, range(most + 1, 2 * most + 1)))
        if test == "overgeneralisation":
            return _generate_exceptions(test_generator, pairs, composed, ratio)
        if test in ("equal", "primitive"):
            inputs = test_generator.inputs(
                size, usual, lambda s: s not in known and bool(_list_functions_with_synonym(s))
            )
            names = [
                test_generator.random.choice(_list_functions_with_synonym(source))
                for source in inputs
            ]
            twins = [
                language.rename_functions(s, {n: TWINS[n]})
                for s, n in zip(inputs, names, strict=True)
            ]
            return _tabulate_items(inputs).with_columns(source_twin=pl.Series(twins))
        return _tabulate_items(sources[:size])

    items = {
        test: generate_items(test, replace(generator, random=Random(f"{seed} {TABLES[test]}")))
        for test in tests
    }
    return add_training_sets(items, pairs, seed)


def read_items(test: str, tables: TableFolder, ratio: float | None) -> pl.DataFrame:
    """Read a test's items from the folder, and check their targets."""
    table = tables.table(TABLES[test])
    if test == "overgeneralisation":
        cells = table.columns(ratio=float, source=str, rule_target=str, exception_target=str)
        return filter_by_ratio(
            _check_targets(table, cells.rename({"rule_target": "target"})), ratio, table
        )
    if test in ("equal", "primitive"):
        return _check_targets(table, table.columns(source=str, source_twin=str, target=str))
    items = table.columns(source=str, target=str)
    if test == "localism" and table.has("kind"):
        # The unrolled rows are skipped, since the steps are derived from the original input.
        items = items.with_columns(table.columns(kind=["original", "unrolled"]))
        return _check_targets(table, items, pl.col("kind") == "original").drop("kind")
    return _check_targets(table, items)


def read_training(tables: TableFolder) -> list[Pair]:
    """Read the training pairs from the folder, and check their targets."""
    tables.require_any(TRAINING_TABLES)
    table = tables.table(next(filter(tables.has, TRAINING_TABLES)))
    return _check_targets(table, table.columns(source=str, target=str)).rows()


def filter_by_ratio(rows: pl.DataFrame, ratio: float | None, table: Table) -> pl.DataFrame:
    """Return the rows that have the exception ratio `ratio`.

    The default is the table's only ratio, or the published one if the table has several.
    """
    ratios = rows["ratio"].unique().sort().to_list()
    ratio = ratio or (ratios[0] if len(ratios) == 1 else _PUBLISHED_RATIO)
    require(
        ratio in ratios,
        f"--exception-ratio is {ratio:g}, but {table.name} has "
        f"{join_some([f'{value:g}' for value in ratios], most=10)}.",
    )
    return rows.filter(ratio=ratio)


def add_training_sets(
    items: Mapping[str, pl.DataFrame], pairs: Sequence[Pair], seed: float
) -> dict[str, Split]:
    """Derive each test's training set from `pairs`, leaving out the sources of its items."""
    splits = {}
    for test, test_items in items.items():
        asked = set(test_items["source"])
        unasked = [pair for pair in pairs if pair[0] not in asked]
        splits[test] = Split(
            test_items, _adapt_training(test, test_items, unasked, Random(f"{seed} {test}"))
        )
    return splits


def _adapt_training(
    test: str, items: pl.DataFrame, pairs: list[Pair], random: Random
) -> list[Pair]:
    """Filter, rewrite or extend the training pairs as the test requires."""
    if test == "systematicity":
        pairs = [pair for pair in pairs if not _find_pairs(pair[0], HELD_OUT)]
    elif test == "productivity":
        fewest = min(map(language.count_functions, items["source"]))
        pairs = [pair for pair in pairs if language.count_functions(pair[0]) < fewest]
    elif test == "overgeneralisation":
        pairs = [pair for pair in pairs if not _find_pairs(pair[0], EXCEPTIONS)]
    require(bool(pairs), f"No training example is left for the test {test}.")
    if test == "equal":
        return [(_rename_half(source, random), target) for source, target in pairs]
    if test == "primitive":
        symbols = sorted({symbol for _, target in pairs for symbol in target.split()})
        generator, count = InputGenerator(symbols, 0, random), round(_PRIMITIVE_SHARE * len(pairs))
        calls = [generator.generate_call(twin) for twin in [*TWINS.values()] * max(1, count)]
        return pairs + [(str(call), " ".join(call.value())) for call in calls]
    if test == "overgeneralisation":
        return pairs + items.select("source", "exception_target").rows()
    return pairs


def _tabulate_items(sources: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame({"source": sources, "target": [*map(language.interpret, sources)]})


def _generate_exceptions(
    generator: InputGenerator, pairs: Sequence[Pair], functions: range, ratio: float
) -> pl.DataFrame:
    """Generate the exceptions for the overgeneralisation test.

    Each input contains exactly one of the pairs in `EXCEPTIONS`, and its exceptional meaning
    differs from its regular one.
    """
    counts, sources = Counter(word for source, _ in pairs for word in source.split()), []
    for pair in EXCEPTIONS:

        def is_wanted(source: str, pair: Pair = pair) -> bool:
            is_alone = _find_pairs(source, EXCEPTIONS) == [pair]
            return is_alone and language.exceptional_meaning(source) != language.interpret(source)

        count = max(1, round(ratio * min(counts[function] for function in pair)))
        sources += generator.inputs(count, functions, is_wanted)
    meanings = pl.Series(map(language.exceptional_meaning, sources))
    return _tabulate_items(sources).with_columns(exception_target=meanings, ratio=ratio)


def _find_pairs(source: str, pairs: Collection[Pair]) -> list[Pair]:
    """Return each occurrence in `source` of adjacent functions that are among `pairs`."""
    return [pair for pair in language.list_adjacent_pairs(source) if pair in pairs]


def _list_functions_with_synonym(source: str) -> list[str]:
    return sorted(TWINS.keys() & source.split())


def _rename_half(source: str, random: Random) -> str:
    """Replace each function that has a synonym by that synonym, with probability one half."""
    return " ".join(random.choice((word, TWINS.get(word, word))) for word in source.split())


def _check_targets(table: Table, cells: pl.DataFrame, *kept: pl.Expr) -> pl.DataFrame:
    """Normalise whitespace, filter by `kept`, and check each target against the interpreter."""
    spaced = pl.selectors.string().str.replace_all(r"\s+", " ").str.strip_chars()
    rows = cells.with_columns(spaced).with_row_index().filter(True, *kept)
    require(len(rows) > 0, f"{table.name} has no complete inputs, only unrolled steps.")
    for column in {"source", "source_twin"} & {*rows.columns}:
        for row, source, target in rows.select("index", column, "target").iter_rows():
            try:
                meaning = language.interpret(source)
            except InputError as error:
                raise InputError(f"{table.where(row)}: {error}") from None
            if meaning != target:
                raise InputError(
                    f"{table.where(row)}: its {column} means {printable(meaning, 60)!r}, "
                    f"not {printable(target, 60)!r}."
                )
    return rows.drop("index")
