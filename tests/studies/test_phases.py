import gzip

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import memcart
from memcart.progress import Display
from memcart.studies.labelled import LabelledReader
from memcart.studies.noise import redraw_labels
from memcart.studies.phases import Options, measures
from memcart.studies.phases.jobs import Episodes
from memcart.studies.phases.spans import f1, find_spans, mask_sentences_with, parse_entities


@pytest.fixture
def read(bert):
    return LabelledReader(Options(data="", out="-", model=bert), Display()).read


def test_the_entity_scorer_gives_the_shared_tasks_f1(real_data, read):
    test = read(str(real_data / "studies/wnut17/test.conll.gz"))
    entry = read(str(real_data / "studies/wnut17/test_uh_ritual.conll.gz"), like=test)
    wanted, found = (find_spans(test, examples.labels) for examples in (test, entry))
    assert (len(test), len(test.labels), len(test.classes)) == (1287, 23_394, 13)
    assert mask_sentences_with(test, "location").sum() == 125
    assert (len(wanted), len(found), len(wanted & found)) == (1079, 617, 355)
    assert round(f1(test, entry.labels), 4) == 0.4186


def test_entities():
    tags = ["I-a", "I-a", "B-a", "I-b", "O", "I-b", "I-b", "B-a"]
    spans = [(0, 2, "a"), (2, 3, "a"), (3, 4, "b"), (5, 6, "b"), (6, 7, "b"), (7, 8, "a")]
    assert list(parse_entities(tags, starts=[0, 6])) == spans


def test_a_word_is_labelled_at_its_first_piece(read, tmp_path):
    (file := tmp_path / "a.conll.gz").write_bytes(
        gzip.compress("zyxwv B-x\n\u200b O\nis O".encode())
    )
    (only,) = read(str(file)).inputs
    assert len(only.ids) > 6
    assert only.places == [1, len(only.ids) - 3, len(only.ids) - 2]


def test_a_redrawn_label_may_stay():
    changed = redraw_labels(np.zeros(100_000, int), 4, 0.4, np.random.default_rng(0)) != 0
    assert changed.mean() == pytest.approx(0.4 * 3 / 4, abs=0.005)


def test_the_rule_for_phases():
    validation = np.array([0.5, 0.795, 0.8, 0.79, 0.7, 0.6])
    assert measures.Phases.find(validation, np.array([0.3, 0.05, 0.06, 0.1, 0.2, 0.9])) == (2, 5)
    assert measures.Phases.find(validation, np.full(6, 0.1)) == (2, None)


def test_events():
    right = np.array([[0, 0, 0, 0], [0, 1, 1, 1], [1, 0, 1, 0]], bool).T
    assert measures.find_first_learnt(right).tolist() == [0, 2, 1]
    assert measures.count_forgetting_events(right).tolist() == [0, 0, 2]


@given(st.lists(st.integers(0, 50), min_size=2, max_size=30, unique=True))
def test_two_means_finds_the_best_cut(values):
    losses = np.array(values, float)

    def cost(cut):
        return sum(
            group.var() * len(group) for group in (losses[losses <= cut], losses[losses > cut])
        )

    assert cost(measures.two_means_threshold(losses)) == pytest.approx(
        min(map(cost, sorted(values)[:-1]))
    )


@pytest.mark.parametrize(("shots", "in_support", "in_query"), [(5, 2, 3), (40, 10, 15)])
def test_an_episode(read, tagged, shots, in_support, in_query):
    examples = read(str(tagged))
    has = mask_sentences_with(examples, "person")
    examples = examples.take(np.append(np.flatnonzero(has)[:shots], np.flatnonzero(~has)))
    support, query = Episodes("person", 1, 20, 1).draw(examples, np.random.default_rng(0))
    assert not set(support) & set(query)
    counts = [
        np.bincount(mask_sentences_with(examples, "person")[rows]).tolist()
        for rows in (support, query)
    ]
    assert counts == [[20, in_support], [2 * in_support, in_query]]


class TestWholeStudies:
    def test_planted_noise_is_found_and_then_memorised(self, bert, topics, tmp_path):
        options = {"learning_rate": 2e-3, "epochs": 30, "noise": "0,0.3"}
        tables = memcart.study("phases", topics, model=bert, out=tmp_path, **options)["tables"]
        (clean, noisy), (detection,) = tables["phases"], tables["detection"]
        assert clean["memorising_starts"] is None
        assert clean["last_f1"] > 0.95
        assert noisy["fitting_ends"] < noisy["memorising_starts"]
        assert noisy["best_f1"] > noisy["last_f1"] > noisy["majority_f1"]
        assert detection["average_precision"] > 3 * detection["chance_precision"]
        for row in tables["forgetting"]:
            assert row["learnt"] == pytest.approx(row["forgettable"] + row["unforgettable"])
        assert row["events_if_noisy"] > row["events_if_clean"]
        assert "=animal" in pl.read_csv(tmp_path / "examples.csv", infer_schema=False)["label"]

    def test_a_rare_entity(self, bert, tagged, tmp_path):
        options = {"learning_rate": 2e-3, "proto_rate": 2e-3, "proto_steps": 40, "shots": [4, 24]}
        summary = memcart.study(
            "phases", tagged, model=bert, noise=0, minority="person", out=tmp_path, **options
        )
        few, many = summary["tables"]["rare_class"]
        assert few["in_epoch"] is None or few["in_epoch"] > many["in_epoch"]
        assert min(many["validation_f1"], many["protobert_f1"]) > 0.8 > 0.3 > many["chance_f1"]
        assert (tmp_path / "rare_class.png").exists()
