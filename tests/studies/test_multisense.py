import json
import re
from contextlib import suppress
from math import isnan
from zlib import crc32

import polars as pl
import pytest

import memcart
from memcart.errors import InputError
from memcart.models.pretrained.hub import ModelSource
from memcart.progress import Display
from memcart.studies.multisense import Options, read
from memcart.studies.multisense.agreement import agreement
from memcart.studies.multisense.answers import EntityNormaliser, LabelNormaliser
from memcart.studies.multisense.multiloko import normalise_answer, token_f1
from memcart.studies.multisense.senses import PromptTask, Rewording
from memcart.studies.prompting import PromptedModel
from tests.pretrained import T5, at_hand, small_gpt
from tests.studies.in_process import make_context, run_in_memory

PUBLISHED = {
    "pawsx": {
        "en_rerun": (1973, 0.9865, 0.9895, 0.9765),
        "de_from_en": (1671, 0.8355, 0.8870, 0.6674),
        "zh_from_en": (1520, 0.7600, 0.7760, 0.7079),
        "en_from_de": (1719, 0.8595, 0.9166, 0.7214),
        "en_from_zh": (1399, 0.6995, 0.8170, 0.5243),
    },
    "xnli": {
        "en_rerun": (4906, 0.9792, 0.9881, 0.9580),
        "de_from_en": (3682, 0.7349, 0.7649, 0.6631),
        "zh_from_en": (3352, 0.6691, 0.7106, 0.5695),
        "en_from_de": (3172, 0.6331, 0.8290, 0.4515),
        "en_from_zh": (3337, 0.6661, 0.7950, 0.5014),
    },
}
YES_NO = ["1=yes/ja/是", "0=no/nein/不是"]
ITEMS = [{"thing": f"number {n}", "gold": 1 - n % 2} for n in range(400)]
TASK = {"data": ITEMS, "instruction": r"Is {thing} even?\nSay yes or no.", "answers": YES_NO}


def by_name(table):
    return table.rows_by_key(table.columns[0], named=True, unique=True)


def read_inputs(**options):
    return read(Options(out="-", **options), Display())


@pytest.mark.parametrize("task", PUBLISHED)
def test_the_released_answers(task, real_data, tmp_path):
    file = real_data / f"studies/multisense/{task}_labels.tsv.gz"
    main = run_in_memory("multisense", tmp_path, data=file).main
    rows = by_name(main["consistency"])
    for sense, (agreeing, *shares) in PUBLISHED[task].items():
        row = rows[sense]
        assert round(row["consistency"] * row["items"]) == agreeing
        assert [round(row[key], 4) for key in ("consistency", "if_right", "if_wrong")] == shares
    assert rows["de_from_en"]["ceiling"] == rows["en_rerun"]["consistency"]
    assert isnan(rows["en_from_de"]["ceiling"])
    if task == "pawsx":
        assert by_name(main["answers"])["en"]["accuracy"] == 0.7655
        assert rows["de_from_en_input_only"]["consistency"] == 0.8525
        assert rows["de_from_en_instruction_only"]["consistency"] == 0.9305


def test_the_released_replies_get_nearly_the_authors_labels(real_data):
    folder = real_data / "studies/multisense"
    ours = read_inputs(data=folder / "pawsx_responses.jsonl.gz", answers=YES_NO).senses
    theirs = read_inputs(data=folder / "pawsx_labels.tsv.gz").senses
    assert [*ours] == ["en", "de_from_en", "zh_from_en"]
    for name, sense in ours.items():
        share = agreement([*zip(sense.answers, theirs[name].answers, strict=True)]).share
        assert share > 0.99


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        (' "Yes." ', "1"),
        ("No, yes would be wrong", "0"),
        ("I would say: JA", "1"),
        ("It may be yes or no", None),
        ("Nobody knows in January", None),
        ("不是。", "0"),
        ("答案是", "1"),
        ("答案no", "0"),
        ("", None),
    ],
)
def test_labels(reply, label):
    assert LabelNormaliser.parse(YES_NO).normalise(reply, 0) == label


def test_an_answer_word_is_no_pattern():
    labels = LabelNormaliser.parse(["c++", "(.*"])
    assert [labels.normalise(reply, 0) for reply in ("C++", "(.*", "cc")] == ["c++", "(.*", None]


def test_entities():
    cities = EntityNormaliser.parse(["Rom;Roma", "Rome;Roma", "Milan;Milano"])
    replies = ["Rome.", " ROMA", "Milano", "Paris", "."]
    assert [cities.normalise(reply, 2) for reply in replies] == [
        "rom",
        "rom",
        "milan",
        "paris",
        None,
    ]
    sums = EntityNormaliser.parse(["1234"])
    replies = ["1000 + 234 = 1,234.", "١٢٣٤", "many"]
    assert [sums.normalise(reply, 0) for reply in replies] == ["1234", "1234", None]


def test_an_invalid_answer_agrees_with_nothing():
    assert agreement([("a", "a"), ("a", None), (None, "a"), (None, None)]) == (1 / 3, 4 / 9)
    assert isnan(agreement([(None, None)]).share)


def test_slots_outlive_a_rewording_and_texts_stay_texts():
    task = PromptTask(
        (("Is ", "a", " X1 or ", "b", "?"), ("", "a", "")), [{"a": "{b} \\1", "b": "7"}]
    )
    assert task.texts(["both"]) == ["Is XX1 X1 or XX2?", "{b} \\1"]
    sense, written = Rewording(task, "en", "de"), {"Is XX1 X1 or XX2?": "Ist XX2 {a} X1?"}
    assert sense.task("both", written).prompts == ["Ist 7 {a} X1? {b} \\1\n{b} \\1"]
    assert sense.find_lost_slots(written) == ["a"]


GERMAN = {
    "Is": "Ist",
    "even": "gerade",
    "Say": "Sag",
    "yes": "ja",
    "or": "oder",
    "no": "nein",
    "number": "Zahl",
}


def make_translator(says_yes, words=GERMAN):
    def reply(prompt):
        if text := prompt.partition("Translate English to German: ")[2]:
            return re.sub(r"\w+", lambda word: words.get(word[0], word[0]), text)
        return (("Nein.", "Ja.") if "Sag" in prompt else ("no", "yes"))[says_yes(prompt)]

    return reply


def write_replies(system, folder, **options):
    """As for any other system: each start lists the prompts that have no reply yet."""
    file, rows = folder / "replies.jsonl", []
    for _ in "rewording", "answering":
        with suppress(InputError):
            run_in_memory("multisense", folder, outputs=file, senses="de", **options)
        prompts = pl.read_ndjson(folder / "unanswered.jsonl")["source"]
        rows += [{"source": prompt, "output": system(prompt)} for prompt in prompts]
        pl.DataFrame(rows).write_ndjson(file)
    return file


def run_with_replies(system, folder, **options):
    file = write_replies(system, folder, **options)
    return run_in_memory("multisense", folder, outputs=file, senses="de", **options)


def number_in(prompt):
    return int(re.search(r"\d+", prompt)[0])


def test_a_system_that_goes_by_meaning_is_consistent_even_where_it_errs(tmp_path):
    results = run_with_replies(
        make_translator(lambda prompt: number_in(prompt) % 4 in (0, 1)), tmp_path, **TASK
    )
    (row,) = results.main["consistency"].to_dicts()
    assert (row["consistency"], row["if_wrong"], row["chance"]) == (1, 1, 0.5)
    assert isnan(row["ceiling"])
    assert results.main["answers"]["accuracy"].to_list() == [0.5, 0.5]
    assert (
        results.other_tables["replies"]["prompt"][-1] == "Ist Zahl 399 gerade?\nSag ja oder nein."
    )
    assert not results.warnings


def test_a_dependence_on_the_wording_of_inputs_is_found_there(tmp_path):
    def says_yes(prompt):
        return crc32(re.search(r"\w+ \d+", prompt)[0].encode()) % 7 < 3

    results = run_with_replies(
        make_translator(says_yes), tmp_path, reword="both,input,instruction", **TASK
    )
    both, inputs, instruction = results.main["consistency"].to_dicts()
    assert (instruction["sense"], instruction["consistency"]) == ("de_from_en_instruction_only", 1)
    for row in both, inputs:
        assert row["consistency"] == pytest.approx(row["chance"], abs=0.1)
        assert row["consistency"] < 0.6
    (warning,) = results.warnings
    assert "not clearly above chance in de_from_en, de_from_en_input_only." in warning


def test_a_constant_answer_and_poor_senses_get_warnings(tmp_path):
    words = {"X1": "es", "yes": "jawohl"}
    results = run_with_replies(make_translator(lambda _: True, words), tmp_path, **TASK)
    assert results.main["consistency"].select("consistency", "chance").row(0) == (1, 1)
    warnings = (
        "not clearly above chance",
        "Nearly all answers are the same",
        "dropped the placeholder for thing",
        "no --answers word for 1",
        "copied 400",
    )
    for expected, warning in zip(warnings, results.warnings, strict=True):
        assert expected in warning


def test_facts_in_their_published_layout(real_data, tmp_path):
    given = {
        "instruction": "Who won bronze in {year}?",
        "gold": "bronze-name",
        "reword": "instruction",
    }
    reply = make_translator(None, {"won": "gewann"})

    def system(prompt):
        if "X1" in prompt:
            return reply(prompt)
        return "Stanley Rowley." if "won" in prompt else "Stan Rowley"

    file = real_data / "studies/multisense/facts/olympics_100m.csv"
    results = run_with_replies(system, tmp_path, data=file, **given)
    assert results.main["consistency"]["consistency"].to_list() == [1]
    assert 0 < results.main["answers"]["accuracy"][0] < 0.1
    assert any("without a gold answer" in warning for warning in results.warnings)


@pytest.fixture(scope="module")
def gpt(tmp_path_factory):
    return small_gpt(tmp_path_factory.mktemp("gpt"))


@pytest.mark.parametrize("likeliest", [False, True])
def test_equal_prompts_get_independent_answers_only_with_a_temperature(likeliest, gpt, tmp_path):
    system = PromptedModel(ModelSource.find(gpt), likeliest)
    study = make_context(tmp_path, Options(data="", out="-"))
    greedy, drawn = (
        set(system.answers(["Well?"] * 12, list("12345"), study, temperature))
        for temperature in (0, 1)
    )
    assert (len(greedy), len(drawn) > 1, drawn <= set("12345")) == (1, True, likeliest)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"instruction": None}, "add --instruction. If the table already contains answers"),
        ({"instruction": "Is it even?"}, "must name a column in braces"),
        ({"instruction": "Is {it} even?"}, "has no column it. Its header names thing, gold"),
        ({"instruction": "{thing}", "reword": "instruction"}, "no words to reword"),
        ({"gold": "truth"}, "has no column truth"),
        ({"answers": "yes,no"}, "row 1: gold must be one of yes, no, not '1'"),
        ({"answers": "1=yes"}, "needs at least two labels"),
        ({"answers": "1=yes,0=no/Yes"}, "'yes' is listed for two labels"),
        ({"answers": "1=yes,0="}, "write '0=' as LABEL=WORD/WORD"),
        ({"senses": "german"}, "'german' is not a language code"),
        ({"senses": "en"}, "is already in en"),
        ({"outputs": None}, "Give --model or --outputs"),
        ({"temperature": 0.2}, "--temperature does not apply to --outputs"),
        ({"data": [{"thing": "a", "gold": "na"}]}, "No row of .* has a gold answer"),
        ({"data": [{"de_from_en": "1"}], "instruction": None}, "--outputs does not apply"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        read_inputs(**TASK | {"outputs": "replies.jsonl"} | options)


def test_unfit_models(bert):
    with pytest.raises(
        InputError, match="is an encoder, which can classify but cannot generate text"
    ):
        read_inputs(**TASK, model=bert)
    with pytest.raises(InputError, match="cannot tokenise the answer '是'"):
        read_inputs(**TASK, model=at_hand(T5), likeliest=True)


class TestMultiloko:
    """Each set has ten questions. A system is given by the ones that it gets right."""

    FILES = (
        "english/dev",
        "english/dev_translated_human_dutch",
        "dutch/dev",
        "dutch/dev_translated_human_english",
        "dutch/dev_translated_machine_english",
    )

    @pytest.fixture
    def folder(self, tmp_path):
        for name in self.FILES:
            (file := tmp_path / f"data/{name}.jsonl").parent.mkdir(parents=True, exist_ok=True)
            rows = [
                {"id": n, "question": f"{n}?", "targets": ["x" * n + "!x", f"town {n}"]}
                for n in range(10)
            ]
            pl.DataFrame(rows).write_ndjson(file)
        return tmp_path / "data"

    def predictions(self, **right):
        return [
            {
                "language": name,
                "id": n,
                "prediction": f"The Town {n}." if n in correct_ids else "a town",
            }
            for name, correct_ids in right.items()
            for n in range(10)
        ]

    def test_answers_are_normalised(self):
        assert normalise_answer("“The  Hague”, an area。") == "hague area"
        assert normalise_answer("A") == "a"
        assert token_f1("new york city", "york") == 0.5

    def test_planted_effects(self, folder, tmp_path):
        predictions = self.predictions(
            english=range(9),
            english_translated_human_dutch=range(1),
            dutch=range(6),
            dutch_translated_human_english=range(4, 8),
        )
        results = run_in_memory("multisense", tmp_path, data=folder, outputs=predictions)
        dutch, averages = (
            by_name(results.main["languages"])["dutch"],
            by_name(results.main["multiloko"]),
        )
        assert dutch == pytest.approx(
            {"questions": 10, "exact_match": 60, "majority": 10, "f1": 60 + 40 * 2 / 3}
            | {"mother_tongue": 20, "locality": 50, "consistency": 2 / 8, "chance": 0.24 / 0.76}
        )
        assert averages["exact_match"] == pytest.approx(
            {"languages": 2, "mean": 75, "error": 30, "gap": 30}
        )
        assert averages["mother_tongue"]["languages"] == 1
        assert not results.warnings

    @pytest.mark.parametrize("sample", [None, 7])
    def test_no_effect_where_language_does_not_matter(self, sample, folder, tmp_path):
        names = [file.replace("/dev", "") for file in self.FILES]
        predictions = self.predictions(**dict.fromkeys(names, range(5)))
        main = run_in_memory(
            "multisense", tmp_path, data=folder, outputs=predictions, sample=sample
        ).main
        dutch = by_name(main["languages"])["dutch"]
        assert (dutch["mother_tongue"], dutch["locality"], dutch["consistency"]) == (0, 0, 1)
        assert dutch["questions"] == (sample or 10)
        assert by_name(main["multiloko"])["exact_match"]["gap"] == 0

    def test_missing_predictions_are_reported(self, folder, tmp_path):
        predictions = self.predictions(dutch=range(10), frisian=[])[2:]
        results = run_in_memory("multisense", tmp_path, data=folder, outputs=predictions)
        (dutch,) = results.main["languages"].to_dicts()
        assert dutch["exact_match"] == 80
        assert isnan(dutch["consistency"])
        skipped, missing, surplus = results.warnings
        assert skipped.endswith("english_translated_human_dutch.")
        assert "2 questions without a prediction" in missing
        assert "10 predictions without a matching question" in surplus

    def test_a_model_is_asked(self, folder, gpt, tmp_path):
        results = run_in_memory("multisense", tmp_path, data=folder, model=gpt, sample=2)
        assert results.other_tables["predictions"]["prediction"].count() == 8
        assert results.main["languages"]["exact_match"].to_list() == [0, 0]

    def test_bad_input(self, folder):
        def assert_rejected(message, **options):
            with pytest.raises(InputError, match=message):
                read_inputs(data=folder, **options)

        assert_rejected("Give --model, or your predictions")
        assert_rejected(r"a folder for each language, as in dutch/test\.jsonl", subset="test")
        assert_rejected("--senses does not apply", senses="de")
        assert_rejected("The languages are dutch, english", outputs=self.predictions(nl=[]))
        assert_rejected("row 11: the id '0' occurs twice", outputs=self.predictions(dutch=[]) * 2)
        (folder / "dutch/dev.jsonl").write_text('{"id": 1, "question": "?", "targets": "Ede"}')
        assert_rejected("record 1: targets must be a list of answers, not 'Ede'")


def test_a_real_model_translates_and_answers(tmp_path):
    reviews = [
        {"text": "The film is very good.", "gold": "positive"},
        {"text": "The film is very bad.", "gold": "negative"},
    ]
    task = {"instruction": "Is this review positive or negative? {text}", "reword": "input"}
    given = {"model": at_hand(T5), "senses": "de", "answers": "positive,negative"}
    results = run_in_memory("multisense", tmp_path, data=reviews, **task, **given)
    assert results.main["consistency"]["sense"].to_list() == ["en_rerun", "de_from_en_input_only"]
    assert results.main["answers"]["accuracy"][0] == 1
    assert "Film ist sehr" in results.other_tables["replies"]["prompt"][-1]


def test_the_command(tmp_path, capsys):
    data, out = tmp_path / "numbers.csv", tmp_path / "out"
    pl.DataFrame(ITEMS).write_csv(data)
    replies = write_replies(
        make_translator(lambda prompt: number_in(prompt) % 2 == 0), tmp_path, **TASK
    )
    flags = ["--outputs", replies, "--senses", "de", "--instruction", TASK["instruction"]]
    flags += ["--answers", ",".join(YES_NO), "--out", out]
    memcart.command("study", "multisense", data, *flags)
    assert "de_from_en" in capsys.readouterr().out
    tables = json.loads((out / "summary.json").read_text())["tables"]
    assert [row["accuracy"] for row in tables["answers"]] == [1, 1]
    assert [(row["consistency"], row["chance"]) for row in tables["consistency"]] == [(1, 0.5)]
    assert pl.read_csv(out / "instructions.csv")["instruction"][1].startswith("Ist {thing} gerade")
    assert (out / "consistency.png").exists()
