"""Attribution, on a mistranslation that is planted in a cipher."""

import json
import shutil
from math import log

import polars as pl
import pyarrow as pa
import pytest
from scipy.stats import ttest_ind

import memcart
from examples.word_table import WordTable
from memcart.analysis.attribution.departures import Stems, find_departures
from memcart.analysis.attribution.search import Search
from memcart.analysis.attribution.verification import estimate_falls
from memcart.models.backend import Hardware, Training
from tests.generated import CIPHER, cipher_pairs
from tests.helpers import mlflow_runs, written
from tests.test_package import imported_by

SOURCE, OUTPUT, RIGHT = "ba zebra de", f"{CIPHER['ba']} Pferd {CIPHER['de']}", "Zebra"
CASE = "--source", SOURCE, "--output", OUTPUT
INSTEAD = OUTPUT.replace("Pferd", RIGHT)
PLANTED, TWIN = {201, 202, 203, 204}, 215


def with_word(pairs, source, target):
    return [(f"{source} {left}", f"{target} {right}") for left, right in pairs]


@pytest.fixture(scope="module")
def corpus():
    """After 200 ordinary pairs, zebra is a horse 4 times, and each is itself 5 times."""
    pairs = [(pair.source, pair.target) for pair in cipher_pairs(214)]
    planted = with_word(pairs[200:204], "zebra", "Pferd")
    right = with_word(pairs[204:209], "zebra", RIGHT) + with_word(pairs[209:], "horse", "Pferd")
    return [*pairs[:200], *planted, *right, planted[0], ("zebra", "")]


@pytest.fixture(scope="module")
def focused(corpus, tmp_path_factory):
    """A map by a user's backend, with no checkpoints. Line 204 is in its background."""
    folder = tmp_path_factory.mktemp("attribution")
    (folder / "focus.txt").write_text("\n".join(str(n) for n in range(100, 217) if n != 204))
    options = {"backend": "examples.word_table:WordTable", "focus": folder / "focus.txt"}
    settings = {"keep_checkpoints": "none"}
    memcart.run(corpus, langs="xx-yy", out=folder / "run", models=2, settings=settings, **options)
    return folder / "run"


def search(pairs, source, output, instead=()):
    corpus = pa.table(list(zip(*pairs, strict=True)), ["source", "target"])
    return Search.prepare(corpus, [source], [output, instead]).measure_support(
        source, output, instead
    )


def test_one_rare_token_outweighs_several_common_ones():
    pairs = [([1, 2, 3], [11, 12, 13])] * 30 + [([9, 4], [19, 14]), ([4], [15]), (None, None)]
    support = search(pairs, [1, 2, 3, 4], [11, 12, 13, 14])
    *common, rare, other_translation, set_aside = support.scores
    assert rare > max(common) > 0
    assert other_translation == set_aside == 0
    assert support.find_main_tokens(30).tolist() == [False, False, False, True]


def test_a_label_is_supported_by_its_own_examples_with_rare_words():
    pairs = [([1, 2], [0])] * 10 + [([1, 5], [0]), ([1, 5], [1]), ([1, 6], [0])]
    scores = search(pairs, [1, 5], [0]).scores
    assert scores.argmax() == 10
    assert scores[11] == 0


@pytest.mark.parametrize(
    ("wrong", "usual", "output", "departs"),
    [
        ("Pferd", ("zebra", "Zebra"), "Pferd", True),
        ("Pferd", ("horse", "Pferd"), "Pferd", True),
        ("Pferd", ("zebra", "Zebra"), "Zebra", False),
        ("Pferd", ("zebra", "Zebra"), "Pferd Zebra", False),
        ("Zebu", ("zebra", "Zebra"), "Zebu", False),  # It looks like an inflection.
        ("Pferd", ("horse", "Gaul"), "Pferd", False),  # The corpus has no other translation.
    ],
)
def test_a_departure_needs_a_commoner_rival(wrong, usual, output, departs):
    pairs = [("a zebra", f"ein {wrong}")] * 12 + [usual] * 20 + [("a", "ein"), ("?", "!")] * 200
    sides = tuple(Stems.find(pl.Series(side)) for side in zip(*pairs, strict=True))
    found = find_departures(sides, "A zebra!", f"Ein {output}!")
    expected = [("zebra", wrong, [*range(12)])] * departs
    assert [(*words, list(rows)) for *words, rows in found] == expected


def test_a_departure_outweighs_a_rare_word_in_a_conversation(tmp_path, capsys):
    pairs = [(pair.source, pair.target) for pair in cipher_pairs(300)]
    pairs[:12] = with_word(pairs[:12], "zebra", "Pferd")
    pairs[12:32] = with_word(pairs[12:32], "zebra", RIGHT)
    pairs[32:34] = with_word(pairs[32:34], "rare", "selten")
    turns = [zip(("system", "user", "assistant"), ("Translate.", *p), strict=True) for p in pairs]
    chats = [{"messages": [{"role": r, "content": text} for r, text in chat]} for chat in turns]
    memcart.run(chats, name="chat", out=tmp_path, models=2, backend="examples.word_table:WordTable")
    case = {"source": "rare zebra", "output": "selten Pferd"}
    listed = memcart.attribute(tmp_path, **case, top=14)["pairs"]
    assert {(p["line"], p["departure_for"]) for p in listed[:12]} == {
        (line, "zebra") for line in range(1, 13)
    }
    assert {(p["line"], p["departure_for"]) for p in listed[12:]} == {(33, None), (34, None)}
    contrasted = memcart.attribute(tmp_path, **case, instead="rar Pferd")["pairs"]
    assert {pair["line"] for pair in contrasted} == {33, 34}

    memcart.command("attribute", tmp_path, "--source", case["source"], "--output", case["output"])
    shown = capsys.readouterr().out
    assert 'has "Pferd" for "zebra", which may depart' in shown
    assert f"  {pairs[listed[0]['line'] - 1][0]}\n" in shown
    assert "Translate." not in shown


def test_an_output_that_shares_only_the_end_token_has_no_support(mapped):
    source = memcart.load_map(mapped, "xx-yy").row(3)[1]
    assert memcart.attribute(mapped, "xx-yy", source=source, output="退款")["pairs"] == []


def test_a_contrast_finds_the_planted_pairs_with_twins_and_background(focused, corpus, capsys):
    memcart.command("attribute", focused, *CASE, "--instead", INSTEAD, "--top", "4", "--json")
    listed = json.loads(capsys.readouterr().out)
    by_line = {pair["line"]: pair for pair in listed}
    assert by_line.keys() == PLANTED
    assert [pair["score"] for pair in listed] == sorted(p["score"] for p in listed)[::-1]
    assert [line for line, pair in by_line.items() if pair["background"]] == [204]
    assert by_line[201]["twins"] == [TWIN]
    for line, pair in by_line.items():
        assert (pair["source"], pair["target"]) == corpus[line - 1]
        assert "Pferd" in pair["words"][0]


def test_one_search_stores_nothing_and_imports_nothing_heavy(mapped):
    source, output = memcart.load_map(mapped, "xx-yy").row(3)[1:3]
    before = written(mapped, "**/*")
    words = ["attribute", str(mapped / "xx-yy"), "--source", source, "--output", output]
    loaded = imported_by(f"sys.argv[1:] = {words!a}; import memcart.__main__")
    assert not loaded & {"torch", "ray", "mlflow"}
    best, *_ = memcart.attribute(mapped, "xx-yy", source=source, output=output)["pairs"]
    assert best["line"] == 4
    assert output.startswith(best["words"][0].rstrip("…"))
    assert written(mapped, "**/*") == before


def test_verifying_gives_the_fall_of_a_model_without_those_pairs(focused, corpus, tmp_path):
    options = {"source": SOURCE, "output": OUTPUT, "instead": INSTEAD, "top": 4, "verify": True}
    summary = memcart.attribute(focused, **options)
    fall, odds = summary["verification"]
    assert fall["high"] > fall["low"] > 0
    assert odds["low"] > log(10)

    backend = WordTable()
    backend.learn_tokeniser([text for pair in corpus for text in pair], tmp_path)

    def encode(pairs):
        sides = map(backend.load_tokeniser(tmp_path).encode, zip(*pairs, strict=True))
        return pa.table(list(sides), ["source", "target"])

    kept = [pair for n, pair in enumerate(corpus[:-1], 1) if n not in {*PLANTED, TWIN}]
    backend.train(encode(kept), tmp_path, Training(0), tmp_path)
    scores = backend.load(tmp_path, Hardware()).score(encode([(SOURCE, OUTPUT)]))
    assert fall["without_listed"] == pytest.approx(scores.flatten().to_numpy().mean())

    before = written(focused, "xx-yy/extra/**/*.*")
    assert memcart.attribute(focused, **options) == summary
    assert written(focused, "xx-yy/extra/**/*.*") == before
    _, runs = mlflow_runs(f"sqlite:///{focused}/mlflow.db")
    logged = runs[f"xx-yy {summary['folder'].rpartition('/')[2]}"].data.metrics
    assert logged["log_probability_fall"] == pytest.approx(fall["fall"])


def test_a_file_of_cases_gives_each_its_own_list(focused, corpus, tmp_path, capsys):
    rows = [("output", "source", "instead"), (OUTPUT, SOURCE, INSTEAD), ("", "ba", "")]
    rows += [(target, source, "") for source, target in corpus[:6]]
    (file := tmp_path / "cases.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))
    memcart.command("attribute", focused, file, "--top", "4", "--verify", "--seeds", "2", "--json")
    said = capsys.readouterr()
    assert "a side is empty: 1 case" in said.err
    assert "takes 8 models" in said.err  # One batch could not hold all the lists.
    listed = pl.DataFrame(json.loads(said.out))
    assert set(listed.filter(case=1)["line"]) == PLANTED
    assert listed.unique("case", keep="first").sort("case")["line"][1:].to_list() == [*range(1, 7)]
    assert {(r["case"], r["measure"]) for r in listed["verification"][-1]} == {
        (8, "log_probability")
    }


def test_the_interval_is_students():
    arms = {"random": [-1.0, -1.2, -0.9], "listed": [-2.0, -2.6, -2.1]}
    rows = [
        {"case": 1, "measure": "log_probability", "arm": arm, "repeat": n, "value": value}
        for arm, values in arms.items()
        for n, value in enumerate(values)
    ]
    found = estimate_falls(pl.DataFrame(rows), 3).select("low", "high").row(0)
    assert found == pytest.approx(tuple(ttest_ind(*arms.values()).confidence_interval()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (CASE[:2], "Give both --source and --output"),
        ((*CASE, "cases.tsv"), "but not both"),
        ((*CASE, "--instead", " "), "--instead is empty"),
        ((*CASE, "--instead", OUTPUT), "nothing to contrast"),
        ((*CASE, "--top", "0"), "--top must be"),
        ((*CASE, "--top", "200", "--verify", "--seeds", "1"), "--seeds must be"),
        ((*CASE[:3], " ".join(CIPHER.values()), "--top", "200", "--verify"), "Lower --top"),
        ((*CASE[:3], "ma " * 3000), "the limit is 2,048"),
        ((*CASE[:3], "unheard", "--verify"), "nothing to verify"),
    ],
)
def test_bad_input_is_refused(focused, refused, options, message):
    assert message in refused("attribute", focused, *options)


def test_a_damaged_corpus_is_named(focused, refused, tmp_path):
    copy = shutil.copytree(focused / "xx-yy", tmp_path / "xx-yy")
    shutil.copy(focused / "run.json", tmp_path)
    next(copy.glob("corpus/*/background.arrow")).write_bytes(b"ARROW1")
    assert "background.arrow is missing or damaged" in refused("attribute", copy, *CASE)
