import numpy as np
import polars as pl
import pytest
import torch

import memcart
from memcart.studies.layers import measures
from memcart.studies.noise import flip_labels_by_class
from memcart.studies.probes import macro_f1, split_three_ways, train_probe
from tests.helpers import mlflow_runs


@pytest.mark.parametrize(("file", "flips"), [("trec_train", 815), ("sst2_train", 1037)])
def test_the_noise_rule_flips_the_published_counts(real_data, file, flips):
    pairs = memcart.read_pairs(real_data / f"studies/classification/{file}.tsv.gz", "text-label")
    labels = np.array([int(label) for _, label in pairs])
    noisy = flip_labels_by_class(labels, labels.max() + 1, 0.15, np.random.default_rng(0))
    assert (noisy != labels).sum() == flips
    assert set(noisy) == set(labels)


def test_weights_from_windows():
    assert [len(measures.list_windows(depth)) for depth in (6, 12)] == [21, 78]
    windows = measures.list_windows(3)
    errors = np.array([float(2 in window) for window in windows])
    weights = measures.window_weights(measures.average_by_size_and_layer(windows, errors))
    assert weights == pytest.approx([2 / 3, 1, 2 / 3])
    assert measures.retraining_errors(np.array([1, 0.6, 0.2])) == pytest.approx([0, 0.5, 1])
    assert measures.probing_weights(np.array([0.3, 0.2, 0.9]), 0.1) == pytest.approx([0.2, 0, 0.7])


def test_the_centre_of_gravity():
    assert measures.centre_of_gravity(np.ones(12)) == 6.5
    assert measures.centre_of_gravity(np.array([0, 1, 3.0])) == 2.75
    assert measures.centre_of_gravity(np.zeros(3)) is None


def test_accuracy_gives_ties_no_more_than_chance():
    weights = np.array([0, 0.1, 0.6, 0.3, 0, 0])
    assert [measures.accuracy_at(k, weights, (2, 3)) for k in (1, 2)] == [1, 0.5]
    assert measures.accuracy_at(1, np.zeros(6), (1, 2)) == pytest.approx(2 / 6)
    assert measures.accuracy_at(2, np.eye(6)[0], (1, 2)) == pytest.approx((1 + 1 / 5) / 2)


@pytest.mark.parametrize(("moves_at", "expected"), [(3, 3), (1, 1), (9, None)])
def test_centroids_show_where_flipped_examples_move(moves_at, expected):
    random, true = np.random.default_rng(0), np.arange(300) % 3
    given = flip_labels_by_class(true, 3, 0.15, random)
    layers = [
        np.eye(3)[given if n >= moves_at else true] * (1 if n >= 2 else 0.3) for n in range(5)
    ]
    vectors = np.stack(layers, 1) + random.normal(0, 0.25, (300, 5, 3))
    positions = measures.centroid_positions(vectors, given, true)
    assert positions.filter(group=measures.CLEAN_GIVEN)["mean"].abs().max() < 1e-9
    assert (positions.filter(group=measures.CLEAN_TRUE)["mean"] - 1).abs().max() < 1e-9
    assert (measures.find_crossing(positions), measures.find_initiation(positions)) == (expected, 2)


def test_events_by_probes():
    given, true = np.array([0.1, 0.5, 0.9]), np.array([0.6, 0.45, 0.1])
    assert measures.find_memorisation_by_probe(given, true) == 3
    assert measures.find_memorisation_by_probe(true / 10, true) is None
    assert measures.find_initiation_by_probe(np.array([0.5, 0.9, 0.96, 1]), 2) == 3


@pytest.mark.parametrize("is_planted", [True, False])
def test_a_probe_finds_what_is_planted_and_no_more(is_planted):
    torch.manual_seed(0)
    random, labels = np.random.default_rng(0), (np.arange(300) % 4 == 0).astype(int)
    vectors = torch.randn(300, 8) + (2 if is_planted else 0) * torch.tensor(labels)[:, None]
    parts = split_three_ways(labels == 1, random)
    assert sorted(np.concatenate(parts)) == list(range(300))
    score = macro_f1(labels[parts[2]], train_probe(vectors, labels, parts))
    assert score > 0.9 if is_planted else score < 0.7


@pytest.mark.slow
def test_the_control_finds_the_layers_that_could_memorise(bert, topics, tmp_path):
    options = {"learning_rate": 2e-3, "retraining_rate": 1e-3, "epochs": 60, "window": 1}
    options |= {"sample": 90, "control_sample": 16}
    summary = memcart.study(
        "layers",
        topics,
        model=bert,
        control_task=topics,
        validation=topics,
        out=tmp_path,
        **options,
    )
    tables = summary["tables"]
    assert all(row["macro_f1"] >= 0.993 and row["epochs"] < 60 for row in tables["models"])
    scores = {row["method"]: row for row in tables["control"]}
    assert [*scores] == ["swapping", "retraining", "probing", "gradients"]
    for method in "swapping", "retraining":
        assert scores[method]["accuracy_at_2"] > 0.8 > scores[method]["chance"]
    windows = pl.read_csv(tmp_path / "windows.csv").filter(method="swapping", size=4)
    assert windows["error"].min() > 0.8  # With all of O's layers, the flipped labels are gone.
    for name in "weights", "depths", "control":
        assert (tmp_path / f"{name}.png").stat().st_size > 20_000
    run = mlflow_runs(f"sqlite:///{tmp_path}/mlflow.db")[1][f"layers: {tmp_path.name}"]
    assert run.data.metrics["models/control_1_2_run_1/flipped"] == tables["models"][1]["flipped"]
