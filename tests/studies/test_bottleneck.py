from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

import memcart
from memcart.errors import InputError
from memcart.progress import Display
from memcart.studies.bottleneck import Options, arithmetic, read, sentiment
from memcart.studies.bottleneck.network import Bottleneck, Gaussian, TreeLstm
from memcart.studies.bottleneck.noncompsst import order_classes, rate
from memcart.studies.bottleneck.ranking import score_by_cca
from memcart.studies.bottleneck.results import correlate_with_map
from memcart.studies.bottleneck.trees import Forest
from memcart.studies.tables import Table
from tests.studies.in_process import run_in_memory

PLAIN = Options(out="-")


def by_name(table):
    return {row[table.columns[0]]: row for row in table.to_dicts()}


def test_the_rule_gives_every_published_value(real_data):
    sizes = []
    for name in "train", "val", "test":
        table = Table.read(str(real_data / f"studies/arithmetic/{name}.tsv.gz"), PLAIN)
        found = arithmetic.read_expressions(replace(table, cells=table.cells.drop("value")))
        wanted = table.columns(value=int, exception=int)
        assert [
            (example.tree[-1].label, example.is_exception) for example in found
        ] == wanted.rows()
        sizes.append((len(found), sum(example.is_exception for example in found)))
    assert sizes == [(14_903, 1755), (2100, 263), (25_000, 3538)]
    errors = [(example.ordinary - example.tree[-1].label) ** 2 for example in found]
    assert np.mean(errors) == pytest.approx(5.83992)


def test_the_published_ratings(real_data):
    files = {name: real_data / f"studies/noncompsst/{name}.tsv" for name in ("ratings", "stimuli")}
    options = Options(out="-", outputs=[{"source": "a", "output": 3}], **files)
    benchmark = read(options, Display())
    results = benchmark.build_results({text: len(text) % 7 for text in benchmark.stimuli["text"]})
    human = by_name(results.main["ratings"])["human"]
    assert round(human["mean_maxabs"], 4) == 0.8197
    assert (human["phrases"], human["highest"], human["over_1"]) == (259, 4.11, 67)
    oatmeal = results.other_tables["phrases"].filter(text="all the excitement of eating oatmeal")
    assert oatmeal["maxabs"].item() == 3


def test_the_published_trees(real_data):
    assert len(sentiment.read_trees(str(real_data / "studies/sst-trees/dev.txt.gz"), PLAIN)) == 1095


@pytest.mark.parametrize(
    ("expression", "ordinary", "ambiguous"),
    [
        ("( 2 + ( 0 + 1 ) )", 3, 5),
        ("((2 + 0) - 1)", 1, 1),
        ("( ( -3 + 0 ) - ( 1 - 0 ) )", -4, -7),
        ("0", 0, 0),
    ],
)
def test_values(expression, ordinary, ambiguous):
    assert arithmetic.values(arithmetic.parse(expression)) == (ordinary, ambiguous)


def test_malformed_trees_are_rejected():
    for text in "", "( 1 + 2", "1 + 2", "( 1 + 2 + 3 )", "( 1 * 2 )", "11", "value", "( 1 )":
        assert arithmetic.parse(text) is None
    for text in "(5 a)", "(2 a b)", "(2 (2 a) (2 b) (2 c))", "(2 a) (2 b)", "(2 (2 a)", "(2 ()":
        assert sentiment.parse(text) is None


def test_generated_expressions_all_differ():
    trained, ranked = arithmetic.generate(4, np.random.default_rng(0))
    assert np.bincount([example.length for example in trained]).tolist() == [0, 21, 882, 2000, 2000]
    assert len({example.text for example in trained + ranked}) == len(trained) + 2000
    assert 0.04 < np.mean([example.is_exception for example in ranked]) < 0.11


def test_a_batch_equals_recursion_tree_by_tree():
    random, size = np.random.default_rng(0), 6
    trees = [
        arithmetic.parse(arithmetic._draw_expression(n, random)) for n in (1, 9, 2, 30, 4, 4, 1)
    ]
    vocabulary = {word: n for n, word in enumerate([*arithmetic.NUMBERS, "+", "-"])}
    model = TreeLstm(nn.Embedding(len(vocabulary), 4), Bottleneck(size, 0.5, 1), 1)
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.5)

    def encode(nodes):
        node, zero = nodes.pop(), torch.zeros(size)
        (h2, c2), (h1, c1) = ((zero, zero) if node.is_leaf else encode(nodes) for _ in "rl")
        gates = model.from_word(model.embedding.weight[vocabulary[node.word]])
        u, i, o, f1, f2 = (gates + model.from_children(torch.cat([h1, h2]))).split(size)
        c = i.sigmoid() * u.tanh() + f1.sigmoid() * c1 + f2.sigmoid() * c2
        h = o.sigmoid() * c.tanh()
        return (h, c) if node.is_leaf else (model.pass_h.mean(h), model.pass_c.mean(c))

    forest = Forest.of(trees, vocabulary)
    for rows in [3, 0, 5, 1, 6, 2, 4], [6, 0], [3]:
        batch = forest.batch(np.array(rows))
        wanted = torch.stack([encode([*trees[row]])[0] for row in rows])
        torch.testing.assert_close(model(batch).states[batch.roots], wanted, atol=1e-4, rtol=1e-4)


def test_the_divergence_is_torchs():
    gaussian, states = Gaussian(5), torch.randn(3, 5)
    for parameter in gaussian.parameters():
        nn.init.uniform_(parameter, 0.5, 1)
    states = states.abs()
    posterior = torch.distributions.Normal(gaussian.mean(states), gaussian.scale(states))
    prior = torch.distributions.Normal(gaussian.prior_mean, gaussian.prior_scale)
    wanted = torch.distributions.kl_divergence(posterior, prior).sum(1)
    torch.testing.assert_close(gaussian(states, is_noisy=True)[1], wanted)


@pytest.fixture(scope="module")
def expressions():
    """A few end in a 0 that stands for a large number."""
    random, texts = np.random.default_rng(0), {}
    while len(texts) < 1000:
        first, middle, last = random.choice([-10, -9, -8, 8, 9, 10]), *random.integers(-4, 5, 2)
        one, other = random.choice(["+", "-"], 2)
        last = 0 if random.random() < 0.12 else last or 5
        texts[f"( ( {first} {one} {middle} ) {other} {last} )"] = None
        texts[f"( ( {middle} {one} {first} ) {other} {last or 5} )"] = None
    frame = pl.DataFrame({"expression": [*texts]}).sample(fraction=1, shuffle=True, seed=0)
    return frame[:700], frame[700:]


def test_planted_exceptions_are_ranked_high_unless_they_are_regular(expressions, tmp_path):
    def run_study(trained, ranked):
        given = {
            "data": trained,
            "validation": ranked,
            "bottlenecks": "dropout=0.5",
            "map_models": 0,
        }
        small = {"width": 24, "batch_size": 128, "learning_rate": 0.03, "metrics": "tt"}
        return run_in_memory("bottleneck", tmp_path, **given, **small)

    planted = run_study(*expressions)
    models, rankings = (by_name(planted.main[name]) for name in ("squared_error", "rankings"))
    assert models["base"]["exceptions"] < models["ordinary arithmetic"]["exceptions"] / 5
    assert rankings["dropout=0.5, tt"]["roc_area"] > 0.7
    assert rankings["length alone"]["roc_area"] == 0.5
    assert not planted.warnings

    ordinary = pl.col("expression").map_elements(
        lambda text: arithmetic.values(arithmetic.parse(text))[0], pl.Int64
    )
    control = run_study(*(table.with_columns(value=ordinary) for table in expressions))
    were_planted = planted.other_tables["examples"]["exception"]
    assert roc_auc_score(were_planted, control.other_tables["examples"]["dropout=0.5, tt"]) < 0.65
    assert "No ranked example is an exception" in control.warnings[0]


@pytest.mark.parametrize(("is_planted", "area"), [(True, 1), (False, 0.5)])
def test_cca_finds_the_examples_that_two_models_see_differently(is_planted, area):
    random, is_odd = np.random.default_rng(0), np.arange(3000) < 300
    meanings, others, noise = random.normal(size=(3, 3000, 8))
    seen = np.where(is_odd[:, None] & is_planted, others, meanings) + noise / 10
    both = (
        {"representations": vectors @ random.normal(size=(8, 100))} for vectors in (meanings, seen)
    )
    assert roc_auc_score(is_odd, score_by_cca(np.arange(3000), *both)) == pytest.approx(
        area, abs=0.06
    )


def test_values_that_follow_no_rule_are_memorised(expressions, tmp_path):
    values = np.where(np.arange(160) % 5, 1, np.random.default_rng(0).choice([-3, 5], 160))
    valued = expressions[0][:160].with_columns(value=values)
    given = {"data": valued[:80], "validation": valued[80:]}
    small = {"width": 24, "epochs": 100, "batch_size": 80, "bottlenecks": "size=2", "map_models": 2}
    results = run_in_memory("bottleneck", tmp_path, metrics="pp", **given, **small)
    examples = results.other_tables["examples"]
    odd, regular = examples.filter(pl.col("label") != 1), examples.filter(label=1)
    assert odd["cm"].mean() > 0.7
    assert regular["gs"].mean() > 0.5 > regular["cm"].mean()
    assert results.main["against_map"]["ranking"].to_list() == ["size=2, pp", "length alone"]
    assert "map" in results.figures


def test_what_a_ranking_shares_with_the_map_only_through_length_is_told_apart():
    length = np.arange(3000) % 3
    noise, other = np.random.default_rng(0).random((2, 3000))
    scores = dict.fromkeys(["tm", "gs", "cm"], length + noise)
    rankings = {"kin": noise, "unrelated": length + other}
    examples = pl.DataFrame({"line": range(3000), "length": length, **scores, **rankings})
    kin, unrelated, _ = correlate_with_map(examples, [*rankings]).to_dicts()
    assert kin["cm"] < 0.5 < 0.8 < unrelated["cm"]
    assert kin["cm_within_lengths"] == pytest.approx(1)
    assert abs(unrelated["cm_within_lengths"]) < 0.08


@pytest.fixture(scope="module")
def reviews(tmp_path_factory):
    """A tree file in which `not` turns a word round, and vectors for its words."""
    folder, random = tmp_path_factory.mktemp("reviews"), np.random.default_rng(0)
    words = {"good": 3, "great": 4, "bad": 1, "awful": 0}
    lines = []
    for noun in range(30):
        for word, label in words.items():
            adverb, whole = ("not", 4 - label) if random.random() < 0.3 else ("so", label)
            lines.append(f"({whole} ({whole} (2 {adverb}) ({label} {word})) (2 Film{noun}))")
    (folder / "trees.txt").write_text("\n".join(lines))
    vocabulary = [*words, "not", "so", *(f"film{noun}" for noun in range(30))]
    rows = (" ".join([word, *map(str, random.normal(size=12))]) for word in vocabulary)
    (folder / "vectors.txt").write_text("\n".join(["36 12", *rows]))
    return folder


def test_the_command_ranks_every_tree_while_it_is_held_out(reviews, tmp_path, capsys):
    flags = "--width 16 --bottlenecks dvib=0.01 --metrics tt --map-models 0"
    flags += " --epochs 60 --batch-size 128 --learning-rate 0.03"
    memcart.command(
        "study",
        "bottleneck",
        reviews / "trees.txt",
        "--embeddings",
        reviews / "vectors.txt",
        *flags.split(),
        "--out",
        tmp_path,
    )
    assert "within lengths" in capsys.readouterr().out
    models, examples = (
        pl.read_csv(tmp_path / f"{name}.csv") for name in ("error_rate", "examples")
    )
    assert by_name(models)["base"]["exceptions"] < 0.3
    assert by_name(models)["sum of words"]["exceptions"] == 1
    assert examples["line"].to_list() == list(range(1, 121))
    assert examples["exception"].equals(examples["text"].str.starts_with("not"))
    assert examples["dvib=0.01, tt"].is_between(0, 2).all()
    assert (tmp_path / "rankings.png").exists()


def test_folds_keep_equal_examples_together(expressions):
    corpus = read(Options(data=pl.concat([expressions[1]] * 2), out="-"), Display())
    assert sorted(corpus.ranked) == list(range(len(corpus.examples)))
    for trained, ranked in corpus.folds:
        assert set(corpus.examples["text"][trained]).isdisjoint(corpus.examples["text"][ranked])


def test_a_models_embeddings_stand_for_words(bert):
    vectors = sentiment.load_word_vectors(bert, ["", "dog", "Dog", "zyxwv", "cat"], PLAIN)
    assert vectors.any(1).tolist() == [False, True, True, True, True]
    assert (vectors[1] == vectors[2]).all()
    assert vectors[1:].std() == pytest.approx(1, abs=1e-4)


def test_the_ratings_of_a_phrase():
    kinds = ["natural", *["a_replaced"] * 2, *["b_replaced"] * 2]
    phrases = {"x": ([2, 6, 4, 1, 0], "01000"), "y": ([5, 5, 5, 1, 3], "00011")}
    rows = [
        (id_, *row) for id_, columns in phrases.items() for row in zip(kinds, *columns, strict=True)
    ]
    stimuli = pl.DataFrame(rows, ["id", "kind", "predicted", "ungrammatical"], orient="row")
    assert rate(stimuli).sort("id").rows() == [
        ("x", 2, -3, 1.5, -3, 3, 2),
        ("y", 5, 0, 3, 3, 3, None),
    ]


@pytest.fixture(scope="module")
def benchmark():
    """All controls are neutral."""
    sentiments = np.random.default_rng(0).uniform(0, 6, 200)
    ratings = pl.DataFrame(
        {"id": range(200), "maxabs": abs(sentiments - 3), "sentiment": sentiments}
    )
    kinds = pl.DataFrame({"kind": ["natural", "a_replaced", "b_replaced"], "ungrammatical": 0})
    stimuli = ratings.join(kinds, how="cross").with_columns(
        text=pl.format("{} {}", "kind", "id"),
        output=pl.when(kind="natural").then("sentiment").otherwise(3),
    )
    return {"ratings": ratings, "stimuli": stimuli}


def test_only_a_system_that_reads_the_phrases_agrees_with_people(benchmark, tmp_path):
    outputs = benchmark["stimuli"].select("output", source="text")
    shuffled = outputs.with_columns(pl.col("output").shuffle(0))
    found, control = (
        run_in_memory("bottleneck", tmp_path, outputs=table, **benchmark).main
        for table in (outputs, shuffled)
    )
    assert by_name(found["ratings"])["system"]["r_with_human"] == pytest.approx(1)
    assert abs(by_name(control["ratings"])["system"]["r_with_human"]) < 0.25
    assert found["polarity"]["accuracy"].min() == 1 > 0.6 > control["polarity"]["accuracy"].max()


def test_a_classifier_is_read_by_the_names_of_its_classes(benchmark, bert, tmp_path):
    import transformers

    labels = {0: "Positive", 1: "Negative", 2: "Neutral"}
    model = transformers.AutoModelForSequenceClassification.from_pretrained(bert, id2label=labels)
    model.classifier.bias.data[0] = 100
    for part in model, transformers.AutoTokenizer.from_pretrained(bert):
        part.save_pretrained(tmp_path / "model")
    given = {"ratings": benchmark["ratings"][:5], "stimuli": benchmark["stimuli"]}
    results = run_in_memory("bottleneck", tmp_path, model=[tmp_path / "model"], **given)
    assert results.other_tables["phrases"]["predicted"].to_list() == [6] * 5
    assert order_classes(["10 stars", "2 stars"], "") == [1, 0]
    with pytest.raises(InputError, match="has the classes joy, fear"):
        order_classes(["joy", "fear"], "")


def test_bad_input(reviews, benchmark, bert, tmp_path):
    def assert_rejected(message, **given):
        with pytest.raises(InputError, match=message):
            read(Options(out="-", **given), Display())

    def file(text):
        (tmp_path / "file.txt").write_text(text)
        return tmp_path / "file.txt"

    trees, sums = reviews / "trees.txt", [{"expression": "( 1 + 2 )"}]
    assert_rejected("line 3: expected a binary tree", data=file("(2 a)\n\n(7 b)"))
    assert_rejected("row 2: expected the numbers -10 to 10", data=[*sums, {"expression": "1+2"}])
    assert_rejected("has no column expression", data=file("text\tlabel\na\t1"))
    assert_rejected("must both contain trees", data=trees, validation=sums)
    assert_rejected("needs 20 distinct examples", data=trees, sample=30)
    assert_rejected("the shortest example has length 3", data=trees, max_length=2)
    assert_rejected("from 3 to 50", max_length=2)
    for wrong in "size=64", "size=2.5", "dropout=1", "dvib=nan", "beta=1", "size":
        assert_rejected(f"--bottlenecks: expected .* not '{wrong}'", bottlenecks=wrong)
    assert_rejected(
        "line 2: expected a word and then 2 numbers", data=trees, embeddings=file("so 1 2\nnot 1 x")
    )
    assert_rejected("needs different vectors", data=trees, embeddings=file("other 1 2"))
    assert_rejected("apply only with --ratings", model=bert)
    assert_rejected("--ratings and --stimuli must be given together", ratings=benchmark["ratings"])
    assert_rejected("either --model or --outputs", **benchmark)
    assert_rejected("lacks weights that are needed: classifier", model=bert, **benchmark)
    assert_rejected(
        "row 1: output must be from 0 to 6", outputs=[{"source": "a", "output": 7}], **benchmark
    )
    assert_rejected(
        "row 1, id 0: .* one natural phrase", **benchmark | {"stimuli": benchmark["stimuli"][1:]}
    )
