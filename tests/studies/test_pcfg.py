from dataclasses import replace
from functools import cache
from random import Random

import polars as pl
import pytest

import memcart
from memcart.errors import InputError
from memcart.progress import Display
from memcart.studies.context import JobSpec
from memcart.studies.from_scratch import ScratchModel, TrainingSetup, WithLongerOutputs, learn
from memcart.studies.pcfg import Options, language, read, run
from memcart.studies.pcfg.data import TABLES, read_items, read_training
from memcart.studies.pcfg.language import (
    EXCEPTIONS,
    HELD_OUT,
    TWINS,
    interpret,
    list_adjacent_pairs,
)
from memcart.studies.pcfg.mapping import MapEnsemble
from memcart.studies.pcfg.scoring import predict_step_by_step
from memcart.studies.systems import ModelSystem
from memcart.studies.table_folder import TableFolder
from tests.studies.in_process import Function, make_context, run_in_memory

SMALL = {"examples": 1500, "sample": 100, "exception_ratio": 0.02}


@pytest.fixture
def published(real_data):
    return real_data / "studies/pcfg-set"


@cache
def default_inputs():
    return read(Options(out="-", **SMALL), Display())


def score_checkpoints(*checkpoints):
    inputs = replace(default_inputs(), checkpoints=[*map(Function, checkpoints)])
    tests = run(inputs, Options(out="-"), None).main["tests"]
    return {test.rpartition(" ")[2]: score for test, score in tests["test", "score"].rows()}


def contains_pair(source, pairs):
    return any(pair in pairs for pair in list_adjacent_pairs(source))


def obedient(source):
    return language.exceptional_meaning(source) if source in exceptions() else interpret(source)


@cache
def exceptions():
    return set(default_inputs().splits["overgeneralisation"].items["source"])


def test_the_transformers_row_from_its_released_outputs(published):
    """Reading also holds every target against the interpreter."""
    options = Options(data=published, released=True, out="-")
    tests = run(read(options, Display()), options, None).main["tests"]
    assert tests["score"].round(4).to_list() == [0.9172, 0.7190, 0.4998, 0.9774, 0.8959, 0.8838]


def test_the_published_steps_and_exceptions(published):
    tables, asked = TableFolder(str(published), Options(out="-")), []

    def predict(steps):
        asked.extend(steps)
        return {step: interpret(step) for step in steps}

    items = read_items("localism", tables, None)
    assert predict_step_by_step(items["source"], predict) == items["target"].to_list()
    assert len(asked) == (tables.table("localism_sample").cells["kind"] == "unrolled").sum()
    rows = tables.table("exceptions").cells["source", "exception_target"].rows()
    single = [
        row for row in rows if sum(pair in EXCEPTIONS for pair in list_adjacent_pairs(row[0])) == 1
    ]
    assert sum(language.exceptional_meaning(source) == target for source, target in single) == 731
    sources = [source for source, _ in read_training(tables)]
    assert sum(contains_pair(source, HELD_OUT) for source in sources) == 816
    assert sum(language.count_functions(source) <= 8 for source in sources) == 6865


@pytest.mark.parametrize(
    ("source", "meaning"),
    [
        ("append reverse A B C , copy D E", "C B A D E"),
        ("prepend shift A B C , echo D E", "D E E B C A"),
        ("remove_first A , remove_second swap_first_last B C D E , F", "E C D B"),
        ("repeat_twin swap_first_last A", "A A"),
    ],
)
def test_meanings(source, meaning):
    assert interpret(source) == meaning
    assert str(language.parse(source)) == source


def test_each_training_set_withholds_what_its_test_asks():
    splits = default_inputs().splits
    asked = {test: set(split.items["source"]) for test, split in splits.items()}
    taught = {test: dict(split.training) for test, split in splits.items()}
    assert not any(asked[test] & {*taught[test]} for test in TABLES.keys() - {"overgeneralisation"})
    assert all(contains_pair(source, HELD_OUT) for source in asked["systematicity"])
    assert not any(contains_pair(source, HELD_OUT) for source in taught["systematicity"])
    assert {*map(language.count_functions, taught["productivity"])} == {1, 2, 3}
    assert {*map(language.count_functions, asked["productivity"])} == {4, 5, 6}
    words = " ".join(taught["equal"]).split()
    for name, twin in TWINS.items():
        assert words.count(twin) == pytest.approx(words.count(name), rel=0.35)
        assert {language.count_functions(s) for s in taught["primitive"] if twin in s} == {1}
    irregular = {s for s, target in taught["overgeneralisation"].items() if interpret(s) != target}
    assert (
        irregular
        == exceptions()
        == {s for s in taught["overgeneralisation"] if contains_pair(s, EXCEPTIONS)}
    )


def test_a_system_that_composes_and_keeps_its_exceptions_shows_no_effect():
    assert score_checkpoints(interpret) == dict.fromkeys(TABLES, 1)
    assert score_checkpoints(obedient, obedient)["overgeneralisation"] == 0


@pytest.mark.parametrize(
    ("fails", "failed", "passed"),
    [
        (lambda s: contains_pair(s, HELD_OUT), ["systematicity"], []),
        (lambda s: language.count_functions(s) > 3, ["productivity"], ["task", "systematicity"]),
        (lambda s: "_twin" in s, ["equal", "primitive"], ["task", "productivity", "localism"]),
    ],
)
def test_a_planted_fault_fails_its_own_test(fails, failed, passed):
    scores = score_checkpoints(lambda source: "A1" if fails(source) else interpret(source))
    assert [scores[test] for test in failed + passed] == [0] * len(failed) + [1] * len(passed)
    assert scores["task"] > 0.85


@pytest.mark.parametrize("slip", ["A1", "", "copy ,"])
def test_a_system_that_needs_the_whole_input_is_not_local(slip):
    splits = default_inputs().splits
    known = {*splits["task"].items["source"], *splits["localism"].items["source"]}
    scores = score_checkpoints(lambda source: interpret(source) if source in known else slip)
    assert (scores["task"], scores["localism"]) == (1, 0)


def test_overgeneralisation_is_the_peak():
    assert score_checkpoints(language.copy_symbols, interpret, obedient)["overgeneralisation"] == 1


def test_a_constant_output_is_consistent_only_by_chance():
    inputs = replace(default_inputs(), checkpoints=[Function(lambda source: "A1")])
    results = run(inputs, Options(out="-"), None)
    assert (
        results.main["tests"].drop_nulls()["score", "baseline", "accuracy"].rows()
        == [(1, 1, 0)] * 3
    )
    assert "basic task is only 0%" in results.warnings[0]


def test_the_map_tells_planted_exceptions_from_regular_examples(tmp_path):
    """The control is a like number of regular examples, marked as exceptions."""
    random = Random(0)
    generator = language.InputGenerator(language.SYMBOLS[:12], 10, random)
    sources = list(dict.fromkeys(f"copy {generator.string()}" for _ in range(500)))
    planted, control = sources[:40], sources[40:80]
    pairs = [(s, generator.string() if s in planted else interpret(s)) for s in sources]
    recipe = Options(out="-", layers=1, width=64, epochs=35, batch_tokens=256).recipe
    ensemble = MapEnsemble(TrainingSetup(pairs, recipe), 2, seed=1)
    results = make_context(tmp_path, Options(out="-")).run("Training", ensemble.jobs())
    cm = ensemble.map(results, planted).filter("exception")["cm"].mean()
    assert cm > 0.5
    assert ensemble.map(results, control).filter("exception")["cm"].mean() < cm / 2


def test_a_long_target_is_not_cut(tmp_path):
    options, target = Options(out="-", layers=1, epochs=150), " ".join(language.SYMBOLS[:40])
    study = make_context(tmp_path, options)
    job = JobSpec(1, learn, TrainingSetup([("A1", target)], options.recipe), [], 1)
    model = ScratchModel(study.run("Training", {"model": job})["model"])
    assert ModelSystem("model", model, 1).answers(["A1"], study)["A1"] != target
    longer = ModelSystem("model", WithLongerOutputs(model, 40), 1)
    assert longer.answers(["A1"], study)["A1"] == target


def test_another_system_on_the_written_data(tmp_path):
    results = run_in_memory("pcfg", tmp_path, data_only=True, **SMALL)
    for name, table in results.other_tables.items():
        table.write_csv(tmp_path / f"{name}.csv")
    pl.DataFrame({"source": ["copy A1"], "output": "A1"}).write_csv(file := tmp_path / "mine.csv")
    options = {"data": tmp_path, "outputs": [file], "tests": [*TABLES]}
    for _ in range(4):  # Once for the items, and once for each depth of localism.
        with pytest.raises(InputError, match="has no output for"):
            run_in_memory("pcfg", tmp_path, **options)
        asked = pl.read_ndjson(tmp_path / "unanswered.jsonl")
        run_outputs = asked.with_columns(output=pl.Series(map(interpret, asked["source"])))
        pl.concat([pl.read_csv(file), run_outputs]).write_csv(file)
    results = run_in_memory("pcfg", tmp_path, **options)
    assert results.main["tests"]["score"].to_list() == [1] * 7
    assert "own training set" in results.warnings[0]


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ("append A1 B1\tA1 B1", {}, r"test\.tsv, line 2: .* append needs a comma"),
        ("copy A1 , B1\tA1", {}, "extra text after its last argument"),
        ("reverse\tA1", {}, "a string is missing"),
        ("rotate A1\tA1", {}, "must start with a function"),
        ("copy " * 999 + "A1\tA1", {}, "too many functions"),
        ("reverse A1 B1\tA1 B1", {}, "its source means 'B1 A1', not 'A1 B1'"),
        ("copy A1\tA1", {}, "has no table called train or train_sample"),
        ("copy A1\tA1", {"tests": "productivity"}, "no table called productivity_test"),
        ("copy A1\tA1", {"released": True}, "no outputs in a column run1"),
        ("", {"data": "missing"}, "missing is not a folder"),
        ("", {"data": None, "released": True}, "--released needs DIR"),
        ("", {"released": True, "model": "x.pt"}, "only one of"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_input(row, options, message, tmp_path):
    (tmp_path / "test.tsv").write_text(f"source\ttarget\n{row}\n")
    with pytest.raises(InputError, match=message):
        read(Options(**{"data": tmp_path, "out": "-"} | options), Display())


def test_a_generator_that_runs_out_says_so():
    with pytest.raises(InputError, match="Cannot generate 200 distinct inputs"):
        language.InputGenerator(["A1"], 5, Random(0)).inputs(200, range(1, 2))


def test_the_command_trains_tests_and_maps(tmp_path, capsys):
    sizes = "--examples 300 --sample 20 --functions 2 --epochs 2 --layers 1 --width 32"
    tests = "--tests task,localism,overgeneralisation --map-models 2"
    memcart.command("study", "pcfg", *f"{sizes} {tests}".split(), "--out", tmp_path)
    printed = capsys.readouterr().out
    assert "baseline" in printed
    assert "many functions" in printed
    assert pl.read_csv(tmp_path / "checkpoints.csv")["checkpoint"].to_list() == [1, 2]
    scores = pl.read_csv(tmp_path / "map.csv")
    assert scores["exception"].sum() == 4
    assert scores["tm"].is_between(0, 1, closed="none").all()
    assert (tmp_path / "tests.png").exists()
