"""The scores and reasons, on real text with planted faults and on awkward corpora."""

import gzip

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import memcart
from benchmarks.cleaning import GOOD, read_judged
from benchmarks.planted_noise import plant_noise
from memcart.cleaning.evidence import scale_held_out
from memcart.cleaning.labels import judge_labels
from memcart.cleaning.numbers import count_unmatched_numbers
from memcart.cleaning.scorer import judge_pairs, measure_pairs
from memcart.cleaning.words import Side
from memcart.corpus.languages import LanguagePair
from tests.generated import SOURCE_WORDS, TARGET_WORDS, cipher_pairs


def read_captions(real_data, language, count=1500):
    folder = real_data / "parallel/multi30k"
    sides = (gzip.decompress((folder / f"train.{k}.gz").read_bytes()) for k in ("en", language))
    return list(zip(*(side.decode().split("\n")[:count] for side in sides), strict=True))


def test_it_agrees_with_people_on_a_language_that_it_was_not_fitted_on(real_data):
    table = read_judged(real_data / "noise/paracrawl-v3", "pt")
    table = table.hstack(memcart.clean(table, "en-pt").select("suspect"))
    judged = table.filter(pl.col("verdict").is_in(["A", *GOOD]))
    assert roc_auc_score(judged["verdict"] == "A", judged["suspect"]) > 0.8
    assert table.filter(pl.col("suspect") > 0)["verdict"].is_in(GOOD).mean() < 0.2


def test_a_clean_corpus_loses_almost_nothing(real_data):
    assert memcart.clean(read_captions(real_data, "de"), "en-de")["dropped"].mean() < 0.01


def test_each_planted_fault_is_found_and_named(real_data):
    noisy = plant_noise(read_captions(real_data, "de"), read_captions(real_data, "fr", 3000)[1500:])
    report = memcart.clean(noisy, "en-de", keep_duplicates=True).with_columns(noisy["kind"])
    assert report.filter(kind="clean")["dropped"].mean() < 0.01
    reasons = {"swapped": "misaligned", "copied": "untranslated", "foreign": "wrong language"}
    for kind, reason in (reasons | {"truncated": "truncated", "padded": "padded"}).items():
        assert report.filter(kind=kind)["reason"].eq_missing(reason).mean() > 0.75, kind


def test_reversed_languages_do_not_condemn_the_corpus(real_data, capsys):
    assert memcart.clean(read_captions(real_data, "de", 200), "de-en")["dropped"].mean() < 0.05
    assert "in their order" in capsys.readouterr().err


@pytest.mark.parametrize(("first", "space"), [(0x4E00, ""), (0x0915, " "), (0x0627, " ")])
def test_misaligned_pairs_are_found_in_other_scripts(first, space):
    letters = {word: chr(first + n) * (3 if space else 1) for n, word in enumerate(TARGET_WORDS)}
    pairs = cipher_pairs(500, exceptions=40)
    rows = [(p.source, space.join(map(letters.get, p.target.split()))) for p in pairs]
    dropped, is_bad = memcart.clean(rows, "xx-yy")["dropped"], [p.is_exception for p in pairs]
    assert (dropped != pl.Series(is_bad)).sum() < 12


def test_short_rare_pairs_are_not_accused_and_repeats_do_not_vouch_for_each_other():
    rows = [(pair.source, pair.target) for pair in cipher_pairs(500, exceptions=20)]
    rare = [("Never", "Nooit"), ("Sales tax", "Btw"), ("Zebra", "Zebra")]
    wrong = (" ".join(SOURCE_WORDS[:6]), " ".join(TARGET_WORDS[:6]))
    suspect = memcart.clean([*rare, *[wrong] * 30, *rows], "xx-yy")["suspect"]
    assert suspect[:3].max() < 0 < suspect[3:33].min()


@pytest.mark.parametrize(
    "rows",
    [
        [("One pair.", "Ein Paar.")],
        [("...", "!!!"), ("1", "1"), ("\N{FISH}", "\N{FISH}")],
        [("The same.", "Dasselbe.")] * 100,
        [("word " * 5000, "Wort " * 5000), ("\N{COMBINING ACUTE ACCENT}", "²")],
    ],
)
def test_odd_corpora_get_finite_scores(rows):
    report = memcart.clean({"en": [s for s, _ in rows], "de": [t for _, t in rows]}, "en-de")
    assert report["suspect"].is_finite().sum() == len(rows)
    assert not report["dropped"][0]


def test_a_copy_is_no_fault_where_the_task_is_no_translation():
    rows = [(pair.source, pair.target) for pair in cipher_pairs(200)]
    rows += [(source, source) for source, _ in rows[:5]]
    assert memcart.clean(rows, "xx-yy")["reason"][-5:].to_list() == ["untranslated"] * 5
    assert "untranslated" not in memcart.clean(rows, settings={"name": "task"})["reason"]


@pytest.mark.parametrize(
    ("source", "target", "unmatched"),
    [
        ("1,000.50 euros", "1 000,5 euros", (0, 0)),
        ("at 7 p.m.", "um 19 Uhr", (0, 0)),
        ("on 2014-03-05", "le 5/3/2014", (0, 0)),
        ("10 million", "1000万", (0, 0)),
        ("page 25", "صفحة ٢٥", (0, 0)),
        ("60 miles", "100 km", (0, 0)),
        ("%s of %d", "%2$d %1$s", (0, 0)),
        ("three", "3", (0, 1)),
        ("10 pills for $5", "100 pilules pour 5 $", (1, 1)),
    ],
)
def test_numbers_are_compared_by_value(source, target, unmatched):
    counts = count_unmatched_numbers(pl.Series([source]), pl.Series([target]))
    assert tuple(count[0] for count in counts) == unmatched


def test_words_are_split_in_scripts_without_spaces():
    side = Side.split(pl.Series(["iPhoneを東京で", "", "l'été 2020"]))
    assert side.words.to_list() == ["iPhone", "を", "東", "京", "で", "l", "'", "été", "2020"]
    assert side.counts.tolist() == [5, 0, 4]


def test_held_out_models_count_only_if_they_have_learnt():
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefghilmnoprstu"), 9)) for _ in range(9600)]
    texts = [" ".join(words[n : n + 8]) for n in range(0, len(words), 8)]
    pairs = pl.DataFrame({"source": texts[:600], "target": texts[600:]})  # The words tell nothing.
    is_bad, noise = np.arange(600) < 60, rng.normal(0, 0.3, 600)

    def accuse(gaps):
        evidence = scale_held_out(pl.Series(gaps), pairs["target"])
        measured = measure_pairs(pairs.hstack(evidence), LanguagePair("xx", "yy"))
        return judge_pairs(measured)["suspect"].to_numpy() > 0

    assert (accuse(noise - 2 * ~is_bad) != is_bad).sum() < 6
    assert accuse(noise).sum() < 6


def test_a_label_is_suspect_if_one_rival_is_strong_and_not_if_all_are_weak():
    rng = np.random.default_rng(0)
    own = np.concatenate([[0.05, 0.05], np.full(30, 0.02), rng.uniform(0.6, 0.98, 300)])
    rival = np.concatenate([[0.9, 0.11], np.full(30, 0.9), (1 - own[32:]) / 2])
    suspect = judge_labels(own, rival, 10)["suspect"]
    assert suspect[0] > 0 > suspect[32:].max()
    assert suspect[0] > suspect[1] + 2
    own[32:110], rival[32:110] = 0.02, 0.9  # Wrong labels must not hide each other by their number.
    assert judge_labels(own, rival, 10)["suspect"][2:110].min() > 0
    guesses = rng.dirichlet(np.full(10, 50), 1000)
    assert (judge_labels(guesses[:, 0], guesses[:, 1:].max(1), 10)["suspect"] > 0).sum() < 10
