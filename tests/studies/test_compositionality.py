from dataclasses import replace
from functools import cache
from random import Random

import polars as pl
import pytest

import memcart
from memcart.errors import InputError
from memcart.progress import Display
from memcart.studies.compositionality import Options, generation, lexicon, read, run
from memcart.studies.compositionality.generation import TemplateSentence
from memcart.studies.compositionality.measures import synonym_in
from memcart.studies.compositionality.suite import IDIOMS, SOURCES
from tests.studies.in_process import Function, run_in_memory

PUBLISHED = {
    "np, synthetic": (0.734, 0.839, 0.836),
    "vp, synthetic": (0.764, 0.867, 0.876),
    "np, semi_natural": (0.629, 0.658, 0.636),
    "s1prime, synthetic": (0.808, 0.902, 0.921),
    "s3, synthetic": (0.529, 0.760, 0.821),
    "s1prime, natural": (0.578, 0.666, 0.715),
    "s3, natural": (0.249, 0.391, 0.475),
    "substitutivity, synthetic": (0.486, 0.671, 0.757),
    "substitutivity, natural": (0.367, 0.517, 0.626),
    "synonym, natural": (0.611, 0.754, 0.854),
    "peak, synthetic": (0.835, 0.835, 0.790),
    "final, synthetic": (0.634, 0.495, 0.159),
    "peak, natural": (0.689, 0.672, 0.677),
    "final, natural": (0.533, 0.274, 0.055),
}
GLOSSES = {"and": "en"} | {
    english: dutch.split()[1] for *pair, dutch in lexicon.SYNONYMS for english in pair
}
BRITISH = {british for british, _, _ in lexicon.SYNONYMS}
MEASURES = "np", "vp", "s1prime", "s3", "substitutivity", "synonym"


@pytest.fixture
def published(real_data):
    return real_data / "studies/paradox"


@cache
def default_inputs():
    return read(Options(out="-", sample=80, examples=3000), Display())


def run_tests_on(*checkpoints):
    inputs = replace(default_inputs(), checkpoints=[*map(Function, checkpoints)])
    return run(inputs, Options(out="-"), None)


def local(source):
    return " ".join(GLOSSES.get(word, word) for word in source.split())


def literal(source):
    for idiom in lexicon.IDIOMS:
        source = source.replace(idiom.noun.en, idiom.noun.nl.upper())
    return source


def idiomatic(source):
    return dict(default_inputs().suite.items[IDIOMS]["source", "reference"].rows()).get(source, "")


def any_outputs(folder):
    (file := folder / "outputs.tsv").write_text("source\toutput\na\tb\n")
    return [file]


def test_the_table_from_the_released_scores(published, tmp_path):
    tables = run_in_memory("compositionality", tmp_path, data=published, released=True).main
    found = dict(tables["consistency"]["test", "score"].rows())
    for rate in "peak", "final":
        found |= {
            f"{rate}, {t}": value for t, value in tables["overgeneralisation"]["test", rate].rows()
        }
    for test, row in PUBLISHED.items():
        assert (
            tuple(round(found[f"{test}, {size}"], 3) for size in ("small", "medium", "full")) == row
        )


def test_167_published_references_have_a_keyword(published, tmp_path):
    options = Options(data=published, outputs=any_outputs(tmp_path), out="-")
    items = read(options, Display()).suite.items
    assert [len(table) for table in items.values()] == [2000, 3000, 5000, 6000 - 167]
    assert len(items[IDIOMS].filter(data="natural")) == 2000 - 167
    assert items[IDIOMS]["source"][0].endswith(' said " I will play it once in a while " .')
    sample = read(options.model_copy(update={"sample": 40}), Display()).suite.items
    assert sample["substitutivity"].group_by("data", "synonym").len()["len"].to_list() == [2] * 60


def test_a_local_translator_is_fully_consistent():
    table = run_tests_on(local).main["consistency"]
    assert table["test", "score", "skipped"].rows() == [(f"{m}, synthetic", 1, 0) for m in MEASURES]
    assert table["chance"].max() < 0.2


@pytest.mark.parametrize(
    ("translator", "failed"),
    [
        (lambda s: local(s) + " " + s.split()[1], {"np": 0.15, "s3": 0.3}),
        (lambda s: local(s) + " " + (s if " , and " in s else ""), {"s1prime": 0, "s3": 0}),
        (lambda s: local(s) + (" zeg" if BRITISH & {*s.split()} else ""), {"substitutivity": 0}),
        (lambda s: s.replace(" and ", " en "), {"substitutivity": 0, "synonym": 0}),
    ],
    ids=["echoes the subject", "mixes conjuncts", "rewords around a synonym", "knows no synonym"],
)
def test_a_planted_fault_lowers_its_own_scores(translator, failed):
    scores = run_tests_on(translator).main["consistency"]["score"]
    for measure, score in zip(MEASURES, scores, strict=True):
        assert score <= failed[measure] if measure in failed else score == 1


def test_idioms_are_literal_first_and_paraphrased_later():
    results = run_tests_on(lambda source: "de de de", literal, idiomatic)
    assert results.main["overgeneralisation"]["peak", "final", "chance"].rows() == [(1, 0, 0)]
    chrf = results.other_tables["checkpoints"].group_by("checkpoint").agg(pl.mean("chrf"))
    assert chrf.sort("checkpoint")["chrf"].is_sorted()
    assert run_tests_on(idiomatic, idiomatic).main["overgeneralisation"]["peak"].item() == 0


def test_a_constant_output_scores_at_chance_and_gets_a_warning():
    results = run_tests_on(lambda source: "ja en nee")
    assert results.main["consistency"]["score", "chance"].rows() == [(0, 0)] * 2 + [(1, 1)] * 4
    assert "hardly closer to the references" in results.warnings[0]
    results = run_tests_on(str)
    assert results.main["consistency"]["skipped"].to_list() == [0, 0, 80, 80, 0, 0]
    assert "--conjunction" in results.warnings[0]


def test_the_generated_dutch_passes_the_tests():
    target, random = Options(out="-").target, Random(0)
    for template in list(range(1, 11)) * 20:
        sentence = TemplateSentence.draw(template, random)
        for other in sentence.with_other_subject(random), sentence.with_other_object(random):
            first, second = (
                target.normalise_gender(variant.text().nl) for variant in (sentence, other)
            )
            assert sum(a != b for a, b in zip(first, second, strict=True)) == 1
    assert not {*default_inputs().suite.sources(*SOURCES)} & {*dict(default_inputs().training)}
    words = " ".join(pair.en for pair in generation.generate_corpus(3000, (), random))
    assert 0 < sum(map(words.count, BRITISH)) < words.count("buy") / 10


@pytest.mark.parametrize(
    ("output", "conjunct"),
    [
        ("De man ziet de kok , en zij eet en drinkt .", "zij eet en drinkt ."),
        ("De man en de kok eten , en zij drinkt .", "zij drinkt ."),
        ("Hij eet en zij drinkt .", "zij drinkt ."),
        ("De mannen eten .", None),
    ],
)
def test_the_second_conjunct(output, conjunct):
    assert Options(out="-").target.second_conjunct(output) == conjunct


def test_the_synonym_in_an_output():
    known = "sulfaat", "post code", "lot"
    assert synonym_in("Gesloten met Sulfaatzout .", known) == "Sulfaatzout"
    assert synonym_in("de post code hier", known) == "post_code"
    assert synonym_in("Post Code hier", known) == "Post_Code"
    assert synonym_in("iets anders", known) == "iets anders"


def test_another_language_by_its_words(tmp_path):
    def german(source):
        words = ["und" if word == "and" else word for word in source.split()]
        article = "Die" if words[1] < "m" else "Der"
        return " ".join([article, *words[1:]]).replace("{heart}", "Herz").replace("lorry", "truck")

    clauses = {"singular": "that has a lorry", "plural": "that have a lorry"}
    options = {
        "conjunction": "und",
        "sample": 40,
        "idioms": [{"id": 7, "idiom": "by heart", "keywords": "herz;(", "clause": "by {heart}"}],
        "synonyms": [{"id": 1, "en1": "lorry", "en2": "truck", "translations": "truck"} | clauses],
        "outputs": any_outputs(tmp_path),
    }
    with pytest.raises(InputError, match="has no output for"):
        run_in_memory("compositionality", tmp_path, **options)
    asked = pl.read_ndjson(tmp_path / "unanswered.jsonl")
    answered = asked.with_columns(output=pl.Series(map(german, asked["source"])))
    answered.write_csv(options["outputs"][0], separator="\t")
    results = run_in_memory("compositionality", tmp_path, agreeing="Die=Der", **options)
    assert results.main["consistency"]["score"].to_list() == [1] * 6
    assert results.main["overgeneralisation"]["final"].item() == 1
    assert "No item has a reference" in results.warnings[0]
    assert (
        run_in_memory("compositionality", tmp_path, **options).main["consistency"]["score"][0] < 0.9
    )


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ("9\tby heart\t", {}, r"overgeneralisation\.tsv, line 2: idiom must be one of 0, not '9'"),
        ("0\t\tja", {}, "line 2: source is empty"),
        ("0\tby heart\tuit het Hart", {}, "reference of every idiom"),
        ("0\tby heart\t", {"langs": "en-de"}, "The idioms are for Dutch.* --idioms"),
        ("0\tby heart\t", {"tests": "substitutivity"}, "no table called substitutivity"),
        ("0\tby heart\t", {"outputs": ()}, "Give --model, --outputs or --released"),
        ("0\tby heart\t", {"idioms": [{"id": 0, "idiom": "x"}]}, "no column keywords"),
        ("0\tby heart\t", {"idioms": [{"id": 0, "idiom": "x", "keywords": ";"}]}, "has no word"),
        ("", {"outputs": (), "released": True}, "no table called scores_systematicity"),
        ("", {"agreeing": "het"}, "write WORD=WORD"),
        ("", {"conjunction": "as well as"}, "must be one word"),
        (
            "",
            {"data": None, "outputs": (), "conjunction": "und"},
            "only its built-in English and Dutch",
        ),
    ],
)
def test_bad_input(row, options, message, tmp_path):
    (tmp_path / "idioms.tsv").write_text("id\tidiom\tdutch_keywords\n0\tby heart\thart\n")
    (tmp_path / "overgeneralisation.tsv").write_text(f"idiom\tsource\treference\n{row}\n")
    given = {"data": tmp_path, "outputs": any_outputs(tmp_path), "out": "-"} | options
    with pytest.raises(InputError, match=message):
        read(Options(**given), Display())


def test_training_on_the_published_sentences(published):
    inputs = read(Options(data=published, out="-", examples=500), Display())
    assert [len(table) for table in inputs.suite.items.values()] == [1000, 1000]
    assert len(inputs.training) == 500
    assert any(" , and " in source and " , en " in target for source, target in inputs.training)


def test_the_command_trains_and_tests(tmp_path, capsys):
    sizes = "--examples 100 --sample 16 --epochs 2 --layers 1 --width 32"
    memcart.command("study", "compositionality", *sizes.split(), "--out", tmp_path)
    printed = " ".join(capsys.readouterr().out.split())
    assert "chrf of copy" in printed
    assert "cannot tell these synonyms apart" in printed
    assert set(pl.read_csv(tmp_path / "checkpoints.csv")["checkpoint"]) == {1, 2}
    assert (tmp_path / "overgeneralisation.png").exists()
