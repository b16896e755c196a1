"""Files that are easy to read wrongly without any error, and the hints for ambiguous ones."""

import json
import re
import shlex

import polars as pl
import pytest

import memcart
from memcart.errors import InputError
from tests.corpus.helpers import corpora_of, pairs_of, tables_of, zipped

PAIRS = [(f"This is sentence {word}.", f"Das ist Satz {word}.") for word in "abcdefghijkl"]
TEXTS = [source for source, _ in PAIRS]


def as_tsv(rows):
    return {"a.tsv": "".join("\t".join(map(str, row)) + "\n" for row in rows)}


def as_lines(**columns):
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return {"a.jsonl": "".join(json.dumps(row) + "\n" for row in rows)}


def read_named(files, **settings):
    """Return the usable pairs and the warnings of a corpus that is not of translations."""
    with corpora_of(files, None, name="a", **settings) as corpora:
        table = pl.read_ipc(corpora["a"].file.read_bytes()).filter(pl.col("set_aside").is_null())
        return table["source", "target"].rows(), corpora["a"].warnings


MIXED = [("en", "de", *p) if n % 2 else ("de", "en", *p[::-1]) for n, p in enumerate(PAIRS)]
MIXED += [("en", "fr", "The last one.", "Le dernier.")]
FIRST, SECOND, LEFT, RIGHT = map(list, zip(*MIXED, strict=True))


@pytest.mark.parametrize(
    "files",
    [
        as_tsv([("src_lang", "tgt_lang", "src", "tgt"), *MIXED]),
        as_tsv(MIXED),
        as_lines(target_language=SECOND, target=RIGHT, source=LEFT, source_language=FIRST),
        as_lines(lp=[f"{a}-{b}" for a, b, _, _ in MIXED], src=LEFT, ref=RIGHT),
        as_lines(source=LEFT, target=RIGHT, tgt_lang=SECOND),
    ],
)
def test_languages_that_vary_by_row(files):
    assert pairs_of(files) == PAIRS
    assert pairs_of(files, "de-en")[:12] == [pair[::-1] for pair in PAIRS]
    assert tables_of(files)[0]["set_aside"].to_list() == [None] * 12 + ["other languages"]


def test_language_columns_with_other_options():
    files = as_tsv([("src_lang", "tgt_lang", "src", "tgt"), *MIXED])
    with pytest.raises(InputError, match="several language pairs: de-en, en-de, en-fr"):
        pairs_of(files, None)
    assert pairs_of(files, columns="src,tgt") == pairs_of(files, columns="tgt,src") == PAIRS
    assert [t["set_aside"].null_count() for t in tables_of(files, "en-de,en-fr")] == [12, 1]
    assert len(read_named(files)[0]) == 13
    sorted_start = [("en", "de", f"Line {n}.", f"Zeile {n}.") for n in range(300)]
    assert pairs_of(as_tsv(sorted_start + MIXED), None)[300:] == PAIRS


@pytest.mark.parametrize(
    ("labels", "settings", "kept", "is_warned"),
    [
        ([0, 1, 2, -1], {}, "0 1 2", False),
        ([1, -1, 1, -1], {}, "1 -1 1 -1", False),
        ([-2, -1, 0, 2], {}, "-2 -1 0 2", False),
        ([0, 1, 1, -1], {}, "0 1 1 -1", True),
        ([0, 1, 1, -1], {"missing_label": -1}, "0 1 1", False),
        ([0, 1, 2, -1], {"missing_label": "none"}, "0 1 2 -1", False),
        ([0, 1.0, 2, -1.0], {}, "0 1 2", False),
        ([0.5, 1.0, 1.5, 2.0], {}, "0.5 1.0 1.5 2.0", False),
        (["good", "bad", "bad", -1], {}, "good bad bad", False),
        (["good", "bad", "bad", "-1.0"], {}, "good bad bad", False),
        (["good", "bad", "bad", -1], {"missing_label": "none"}, "good bad bad -1", False),
        (["+1", "-1", "neutral", "-1"], {}, "+1 -1 neutral -1", False),
    ],
)
def test_labels_that_are_numbers(labels, settings, kept, is_warned):
    pairs, warnings = read_named(as_lines(text=TEXTS, label=labels * 3), **settings)
    assert [label for _, label in pairs] == kept.split() * 3
    assert any("missing_label=-1" in warning for warning in warnings) == is_warned


def test_minus_one_is_no_class_label_but_is_an_answer():
    import datasets

    data = datasets.Dataset.from_dict({"text": TEXTS, "label": [0, 1, -1] * 4})
    data = data.cast_column("label", datasets.ClassLabel(names=["no", "yes"]))
    data.to_parquet("a.parquet")
    data.save_to_disk("saved")
    for corpus in data, "a.parquet", "saved":
        assert memcart.check(corpus, name="a")["set_aside"] == {"no label": 4}
    assert len(read_named(as_lines(question=TEXTS, answer=[0, 2, -1] * 4))[0]) == 12


def test_two_labelled_texts():
    rows = [(*pair, label) for pair, label in zip(PAIRS, ["yes", "no", "-"] * 4, strict=True)]
    files = as_tsv([("sentence1", "sentence2", "gold_label"), *rows])
    assert read_named(files)[0] == [(f"{a}\n\n{b}", c) for a, b, c in rows if c != "-"]
    assert read_named(files, template="{sentence2} {sentence1}")[0][0][0].startswith("Das")
    assert read_named(files, columns="sentence1,sentence2")[0] == PAIRS
    judged = as_tsv([("sentence1", "sentence2", "label"), *((*pair, 1) for pair in PAIRS)])
    assert pairs_of(judged, "en-de") == PAIRS


@pytest.mark.parametrize(
    "languages", [{"src_lang": "en", "tgt_lang": "de"}, {"lang1": "en", "lang2": "de"}]
)
def test_labelled_translations_that_state_their_languages_are_pairs(languages):
    rows = [(*languages.values(), *pair, 1) for pair in PAIRS]
    assert pairs_of(as_tsv([(*languages, "sentence1", "sentence2", "label"), *rows]), None) == PAIRS


@pytest.mark.parametrize("name", ["answer0", "answerA", "answers", "options", "choice1"])
def test_a_question_is_not_read_without_the_answers_that_its_label_points_to(name):
    files = as_lines(context=TEXTS, question=TEXTS, label=[0, 1] * 6, **{name: TEXTS})
    with pytest.raises(InputError, match="do not name a source and a target"):
        read_named(files)


@pytest.mark.parametrize("solutions", [["A long proof. " * 20, ""] * 6, ["7"] * 12, [None] * 12])
@pytest.mark.parametrize("case", [str.lower, str.title])
def test_a_missing_or_shorter_solution_does_not_replace_the_answer(solutions, case):
    fields = {"problem": TEXTS, "answer": TEXTS[::-1], "solution": solutions}
    files = as_lines(**{case(name): cells for name, cells in fields.items()})
    assert [target for _, target in read_named(files)[0]] == TEXTS[::-1]


def test_a_label_with_one_example_and_a_nul_are_warned_of():
    texts, labels = [*TEXTS[1:], "a\0b"], ["a", "b"] * 5 + ["odd", "a"]
    nul, lone = read_named(as_lines(text=texts, label=labels))[1]
    assert "NUL character in 1 record, first at line 12" in nul
    assert "only one example of the label 'odd'" in lone


def test_talk_metadata_and_damaged_sides_are_set_aside():
    tags = "<url>http://a.example/1</url>\n<talkid>7</talkid>\n<reviewer href='x'></reviewer>\n"
    files = {"t.en": f"{tags}<b>Hi</b>\nLost\n", "t.de": f"{tags}<b>Hallo</b>\n\ufffd\n"}
    assert tables_of(files)[0]["set_aside"].to_list() == [*["metadata"] * 3, None, "damaged"]


@pytest.mark.parametrize("code", ["simple", "cycl", "be_tarask", "new", "tmp", "txt", "po"])
def test_a_suffix_that_is_in_langs_marks_its_side(code):
    name = "-".join(sorted([code, "en"]))
    files = {f"{name}.txt.zip": zipped({f"W.{name}.en": "One.\n", f"W.{name}.{code}": "Other.\n"})}
    assert pairs_of(files, f"en-{code}") == [("One.", "Other.")]
    assert pairs_of(files, f"{code}-en") == [("Other.", "One.")]


def test_no_direction_is_guessed():
    with pytest.raises(InputError, match="do not tell which is the source"):
        pairs_of({"a.zip": zipped({"left.txt": "One.\n", "first.txt": "Eins.\n"})})
    with pytest.raises(InputError, match="Add --langs de-en or --langs en-de"):
        pairs_of({"a.zip": zipped({"a.en": "One.\n", "a.de": "Eins.\n"})}, None)
    assert pairs_of({"a.de": "Eins.\n", "a.txt": "One.\n"}) == [("One.", "Eins.")]


MOODS = ["good", "bad"] * 6
HASHES, LABELS = [f"{n * 7919:08x}" for n in range(12)], ["0", "1"] * 6
LABELLED, GERMAN = list(zip(TEXTS, LABELS, strict=True)), [target for _, target in PAIRS]


@pytest.mark.parametrize(
    ("files", "pairs"),
    [
        (as_lines(title=TEXTS, sha=HASHES, abstract=GERMAN), PAIRS),
        (as_lines(**{"id": HASHES, "my text": TEXTS, "stars": LABELS}), LABELLED),
        (as_lines(**{"a,b": TEXTS, "2": GERMAN}), PAIRS),
        (as_lines(text=TEXTS, target=LABELS, source=["forum"] * 12), LABELLED),
        (as_lines(source=["A Blog", "The News"] * 6, body=TEXTS, target=GERMAN), PAIRS),
        (as_tsv(zip(LABELS, TEXTS, strict=True)), LABELLED),
        (as_tsv(zip(MOODS, TEXTS, strict=True)), list(zip(TEXTS, MOODS, strict=True))),
        (as_tsv(LABELLED), LABELLED),
        (as_lines(title=TEXTS, sha=HASHES), None),
        (as_lines(claim=TEXTS, evidence=GERMAN, label=LABELS), None),
        (as_lines(a=TEXTS, b=GERMAN, c=TEXTS), None),
        (as_lines(role=["user", "assistant"] * 6, content=TEXTS), None),
    ],
)
def test_a_hint_for_columns_reads_rightly_or_is_not_given(files, pairs):
    with pytest.raises(InputError, match="--columns") as error:
        read_named(files)
    hint = re.search(r"add (--columns .*?)\.( |$)", str(error.value))
    assert (hint and read_named(files, columns=shlex.split(hint[1])[1])[0]) == pairs


def test_short_sources_beside_long_notes_are_still_the_sources():
    files = as_lines(source=["Save", "Open"] * 6, target=["Sichern", "Öffnen"] * 6, note=TEXTS)
    assert pairs_of(files)[0] == ("Save", "Sichern")


@pytest.mark.parametrize("short", [[], [("a", "b")]])
def test_the_hint_for_long_pairs_keeps_them(short):
    files = as_tsv([("word " * 300, "Wort"), *short])
    try:
        (message, _) = memcart.check(tables_of(files)[0][:, 1:3], langs="en-de")["warnings"]
    except InputError as error:
        message = str(error)
    limit = re.search(r"max_characters is 1,000.*--set max_characters=(\d+)", message)[1]
    assert tables_of(files, max_characters=limit)[0]["set_aside"].count() == 0


TARGETS = [target for _, target in PAIRS]
LONGER = [f"Translate the following sentence into German, please: {text}" for text in TEXTS]


@pytest.mark.parametrize(
    "extra",
    [
        {"document": LONGER},
        {"prompt": LONGER},
        {"original_language": ["en", "de"] * 6, "translator_native": ["de", "en"] * 6},
        {"locale": ["de-de"] * 12},
        {"language": ["de-ch"] * 12},
    ],
)
def test_extra_columns_leave_a_parallel_corpus_as_it_is(extra):
    assert pairs_of(as_lines(source=TEXTS, target=TARGETS, **extra)) == PAIRS


def test_a_glossary_may_have_example_sentences():
    terms = [("house", "Haus"), ("tree", "Baum"), ("river", "Fluss")]
    rows = [(*term, f"We saw the {term[0]} yesterday.") for term in terms]
    assert pairs_of(as_tsv([("source", "target", "sentence"), *rows])) == terms


def test_a_direction_in_capitals():
    directions = [f"{a}-{b}".upper() for a, b, _, _ in MIXED]
    assert pairs_of(as_lines(direction=directions, source=LEFT, target=RIGHT)) == PAIRS


def test_three_bars_are_not_always_the_delimiter():
    assert pairs_of({"a.txt": "".join(f"{s}|{t}|||x\n" for s, t in PAIRS)}) == PAIRS
    pairs = [(source, f"{target} ||| Oder so.") for source, target in PAIRS]
    assert pairs_of({"a.csv": "en,de\n" + "".join(f"{s},{t}\n" for s, t in pairs)}) == pairs


def test_a_question_is_not_suggested_as_the_target_of_its_passage():
    answers = [{"text": ["a"], "answer_start": [0]}] * 12
    with pytest.raises(InputError, match="by name or by number"):
        read_named(as_lines(context=LONGER, question=TEXTS, answers=answers))


@pytest.mark.parametrize(
    "names", [("instructions", "input", "output"), ("instruction", "inputs", "targets")]
)
def test_plural_names_lose_no_part_of_the_prompt(names):
    files = as_lines(**dict(zip(names, (["Translate."] * 12, TEXTS, TARGETS), strict=True)))
    assert read_named(files)[0] == [(f"Translate.\n\n{s}", t) for s, t in PAIRS]


@pytest.mark.parametrize("name", ["response", "completion", "chosen"])
def test_a_response_completes_messages_that_await_it(name):
    messages = [[{"role": "user", "content": text}] for text in TEXTS]
    assert read_named(as_lines(messages=messages, **{name: TARGETS}))[0] == PAIRS


def test_a_prompt_may_be_only_the_system_message():
    system, *rest = ({"role": r, "content": r.upper()} for r in ("system", "user", "assistant"))
    pairs, _ = read_named(as_lines(prompt=[[system]] * 2, completion=[rest] * 2))
    assert pairs == [("⟦system⟧ SYSTEM\n\n⟦user⟧ USER", "ASSISTANT")] * 2


@pytest.mark.parametrize("options", [("A", "B"), ("option_a", "option_b")])
def test_options_in_columns_of_their_own_follow_their_question(options):
    rows = [("question", *options, "answer"), *((text, "yes", "no", "B") for text in TEXTS)]
    assert read_named(as_tsv(rows))[0] == [(f"{t}\n\nA. yes\n\nB. no", "B") for t in TEXTS]
