import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from threadpoolctl import threadpool_limits

from memcart.cli.main import invoke
from memcart.errors import InputError
from memcart.models.backend import Hardware
from memcart.progress import Display
from memcart.studies.idioms import Options, read
from memcart.studies.idioms.analysis import InternalsAnalysis
from memcart.studies.idioms.labels import Keywords, label_translations
from memcart.studies.idioms.measures import measure_cross_attention, measure_self_attention
from memcart.studies.idioms.positions import AnnotatedSentence, ModelInspector, TokenPositions
from memcart.studies.idioms.probing import make_erasing_edit
from memcart.studies.idioms.results import Estimate
from memcart.studies.probes import LinearProbe, find_inlp_directions, project_out
from memcart.studies.systems import ModelSystem, SystemOptions
from tests.pretrained import T5, shrunk, small_gpt
from tests.studies import toy_idioms as toy
from tests.studies.in_process import make_context, run_in_memory

SENTENCES, KEYWORDS = toy.sentences(), toy.keywords()


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    """As in a job's worker. NumPy's and SciPy's threads would take turns at waiting."""
    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture(scope="session")
def given(tmp_path_factory):
    model = toy.trained(tmp_path_factory.mktemp("toy"))
    return {"data": SENTENCES, "keywords": KEYWORDS, "model": model, "langs": "en-de"}


def by_name(table):
    return {row[table.columns[0]]: row for row in table.to_dicts()}


def test_the_released_dutch_outputs_beside_their_references(real_data, tmp_path):
    folder = real_data / "studies/idioms"
    files = {"data": folder / "opus_en_nl_sample.tsv.gz", "keywords": folder / "keywords_nl.tsv.gz"}
    counts = run_in_memory("idioms", tmp_path, **files).main["references"]
    assert counts[:, :3].rows() == [("paraphrased", 1295, 3453), ("word for word", 191, 3246)]


@pytest.mark.parametrize(
    ("output", "is_paraphrase"),
    [("De HAARbreedte", False), ("een Hair, ja", False), ("een chair", True), ("c++!", False)],
)
def test_a_translation_counts_inside_a_word_but_a_copy_does_not(output, is_paraphrase):
    assert Keywords(("hair", "c++"), ("haar",), 0, None).are_absent(output) == is_paraphrase


def test_another_systems_outputs_are_labelled_with_warnings(tmp_path):
    outputs = SENTENCES.unique("sentence").select(source="sentence", output="reference")
    results = run_in_memory("idioms", tmp_path, data=SENTENCES, keywords=KEYWORDS, outputs=outputs)
    shares = by_name(results.main["labels"])
    assert [shares[usage]["paraphrased"] for usage in ("figurative", "literal")] == [0.5, 0]
    assert (shares["all"]["sentences"], shares["all"]["chance"], results.warnings) == (240, 0, [])

    broken = SENTENCES.with_columns(model_output=pl.Series(["", "?"] * (len(SENTENCES) // 2)))
    empty, literal = run_in_memory("idioms", tmp_path, data=broken, keywords=KEYWORDS).warnings
    assert "120 sentences with an empty translation" in empty
    assert literal.startswith("100% of the literal uses")

    some_broken = pl.when(pl.int_range(pl.len()) % 5 == 0).then(pl.lit("?")).otherwise("reference")
    broken = SENTENCES.filter(~pl.col("reference").str.contains("zzz"))
    broken, unranked = broken.with_columns(model_output=some_broken), KEYWORDS.drop("frequency")
    results = run_in_memory("idioms", tmp_path, data=broken.drop("reference"), keywords=unranked)
    assert results.warnings[0].startswith("20% of the literal uses")
    assert results.main["labels"]["group"].to_list() == ["all", "literal", "figurative"]


def test_positions_skip_the_prompt_and_later_tokens(tmp_path):
    t5 = shrunk(T5, tmp_path, d_model=8, d_ff=8, d_kv=4, num_layers=1, num_decoder_layers=1)
    inspector = ModelInspector(
        ModelSystem.find(t5, SystemOptions(out="-", langs="en-de")).model.load(Hardware())
    )
    words = ["He", "kicked", "the", "bucket", *["so"] * 9, "dog", "cat"]
    in_idiom = [word in ("kicked", "bucket") for word in words]
    is_noun = [word in ("bucket", "dog", "cat") for word in words]
    sentence = AnnotatedSentence(" ".join(words), in_idiom, is_noun, output="", seed="")
    positions = TokenPositions.of(sentence, inspector.trained.source, inspector.internals)
    assert (positions.tokens, positions.end) == (
        range(5, 21),
        21,
    )  # After "translate English to German:"
    assert (positions.idiom, positions.idiom_tokens) == (
        [6, 9],
        [6, 7, 9],
    )  # "kicked" is two tokens.
    assert positions.context == [5, 8, *range(10, 20)]
    assert (positions.noun, positions.context_noun) == ([9], [19])


def test_the_measures_of_attention():
    sets = {"nouns": [1, 3], "idiom": [2, 3, 4], "context": [1, 5], "noun": [3]}
    unused = {"source": [], "idiom_tokens": [], "words": [], "context_noun": []}
    positions = TokenPositions(tokens=range(1, 6), end=6, length=7, **sets, **unused)
    within = 10.0 * torch.arange(7)[None, :, None] + torch.arange(7)
    assert [measure.item() for measure in measure_self_attention(within, positions).values()] == [
        33,
        31,
        33,
    ]
    across = torch.tensor([[[9.0, 0, 1, 4, 3, 0, 8], [0, 5, 0, 1, 0, 0, 0]]])
    assert [measure.item() for measure in measure_cross_attention(across, positions).values()] == [
        4,
        2,
        8,
    ]
    nounless = replace(positions, noun=[])
    measures = measure_self_attention(within, nounless) | measure_cross_attention(across, nounless)
    assert [measure.shape for measure in measures.values()] == [(1, 0)] * 6


def test_intervals_cover_the_truth_though_an_idioms_sentences_are_alike():
    random, idioms, misses = np.random.default_rng(0), np.arange(40).repeat(10), 0
    for _ in range(300):
        values = random.normal(size=40)[idioms] + 0.1 * random.normal(size=400)
        rows = pl.DataFrame({"idiom": idioms, "value": values, "weight": 1})
        cells = (Estimate.of(rows[:100]) - Estimate.of(rows[100:])).cells("difference")
        misses += not cells["low"] < 0 < cells["high"]
    assert 0.01 < misses / 300 < 0.1


def test_null_space_projection_leaves_a_probe_at_chance():
    random, labels = np.random.default_rng(0), np.arange(4000) % 2
    vectors = random.normal(size=(4000, 20)) * np.linspace(1, 3, 20) + 2 * labels[:, None] + 50

    def accuracy(states):
        probe = LinearProbe.fit(states[:2000], labels[:2000])
        return np.mean(probe.predict(states[2000:]) == labels[2000:])

    basis = find_inlp_directions(vectors[:2000], labels[:2000], 4)
    assert basis.T @ basis == pytest.approx(np.eye(4))
    assert accuracy(vectors) > 0.95 > 0.56 > accuracy(project_out(vectors, basis))
    assert find_inlp_directions(np.ones((10, 3)), labels[:10], 2).shape == (3, 0)


def test_only_the_idioms_tokens_are_erased_and_only_in_the_chosen_layers():
    edit, states = make_erasing_edit({1: torch.eye(2)[:, :1]}, [[0, 2], [1]]), torch.ones(2, 3, 2)
    assert edit(1, states).tolist() == [[[0, 1], [1, 1], [0, 1]], [[1, 1], [0, 1], [1, 1]]]
    assert edit(0, states).all()


@pytest.fixture(scope="module")
def wired(given):
    """In its first layer, words in capitals attend to the idiom's noun, and the others evenly."""
    state = torch.load(given["model"])
    for side, dimension in ("q", toy.CAPITALS), ("k", toy.IS_NOUN):
        name = f"encoder.layers.0.self_attn.{side}_proj"
        state["model"][f"{name}.bias"].zero_()
        weight = state["model"][f"{name}.weight"].zero_()
        weight[:, dimension], weight[:, toy.BLANK] = 1, -1  # The norm shifts both alike.
    torch.save(state, file := given["model"].replace("checkpoint.pt", "wired.pt"))
    return file


def test_planted_attention_is_found_unless_the_labels_are_shuffled(given, wired, tmp_path):
    options = Options(out=tmp_path, **given | {"model": wired})
    inputs = read(options, Display())

    def found(sentences):
        analysis = InternalsAnalysis(inputs.settings, sentences, make_context(tmp_path, options))
        contrasts = (
            analysis.compare_measures()
            .other_tables["contrasts"]
            .filter(contrast="paraphrase", layer=1)
        )
        probes = by_name(analysis.run_probes().main["probes"])["paraphrase"]
        assert abs(probes["chance"] - 0.5) < 0.1
        names = "idiom to its noun", "idiom without its noun"
        return *(contrasts.filter(measure=name) for name in names), probes

    sentences = label_translations(
        inputs.sentences.with_columns(output="reference"), inputs.keywords, 0
    )
    attention, influence, probes = found(sentences)
    assert attention["subset"].to_list() == ["all", "identical", "shared"]
    assert attention["low"].min() > 0.4
    assert influence["high"].max() < -0.2
    assert probes["embeddings"] > 0.95

    order = np.random.default_rng(0).permutation(len(sentences))
    shuffled = sentences.with_columns(pl.col("usage", "paraphrased").gather(order))
    attention, influence, probes = found(shuffled)
    assert attention["difference"].abs().max() < 0.2
    assert influence["difference"].abs().max() < 0.1
    assert probes["best"] < 0.65


def test_erasing_undoes_planted_paraphrases_and_its_control_does_not(given, tmp_path):
    options = Options(out=tmp_path, directions=1, **given)
    inputs, study = read(options, Display()), make_context(tmp_path, options)
    outputs = inputs.system.answers(inputs.sentences["sentence"], study)
    translated = inputs.sentences.with_columns(output=pl.col("sentence").replace_strict(outputs))
    sentences = label_translations(translated, inputs.keywords, 0)
    analysis = InternalsAnalysis(
        replace(inputs.settings, cca_sentences=inputs.settings.cca_sentences.clear()),
        sentences,
        study,
    )
    results = analysis.run_intervention(inputs.keywords, 1, "de")
    erased, control = results.main["intervention"].to_dicts()
    assert (erased["erased"], erased["sentences"]) == ("paraphrase", 80)
    assert erased["success"] > 0.8 > 0.1 > control["success"]
    assert erased["f1_before"] > 0.9
    assert not results.warnings


def test_the_command_says_what_the_data_is_too_small_for(given, tmp_path, capsys):
    SENTENCES[:3].write_csv(data := tmp_path / "sentences.tsv", separator="\t")
    KEYWORDS.write_csv(keywords := tmp_path / "keywords.csv")
    line = f"study idioms {data} --keywords {keywords} --model {given['model']} --langs en-de"
    invoke([*line.split(), "--out", str(out := tmp_path / "out")])
    warnings = json.loads((out / "summary.json").read_text())["warnings"]
    beginnings = [
        "The CCA measures",
        "The paraphrase probe",
        "The usage probe",
        "The erasure was skipped",
    ]
    assert len(warnings) == len(beginnings)
    assert all(map(str.startswith, warnings, beginnings))
    assert "idiom to its noun" in capsys.readouterr().out
    assert {file.stem for file in out.glob("*.png")} == {"labels", "attention"}


def test_one_group_alone_gives_no_contrast(given, tmp_path):
    results = run_in_memory("idioms", tmp_path, **given | {"data": SENTENCES[1:3]})
    assert [name for name, table in results.main.items() if len(table)] == ["labels", "references"]


def first_with(**cells):
    return {"data": [SENTENCES.row(0, named=True) | cells]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": None}, "nothing to label"),
        ({"outputs": "theirs.tsv"}, "not both"),
        ({"keywords": KEYWORDS.drop("english_keywords")}, "no column english_keywords"),
        ({"keywords": KEYWORDS[[0, 1, 0]]}, "row 3: 'to baf' occurs in an earlier row"),
        ({"keywords": KEYWORDS.with_columns(fold=5)}, "fold must be one of 0, 1, 2, 3, 4"),
        (first_with(idiom="To baf"), "none of the idioms .* such as 'To baf'"),
        (first_with(usage="ironic"), "usage must be one of figurative, literal"),
        (first_with(sentence=" "), "row 1: the sentence is empty"),
        (first_with(sentence="a b", mask="1", pos="X X"), "2 words .* mask has 1 and pos has 2"),
        (first_with(sentence="a", mask="0", pos="X"), "mask must be 1 for the idiom's words"),
        (first_with(sentence="baf " * 1024, mask="1 " * 1024, pos="X " * 1024), "1,025 tokens"),
        ({"erase_at": "0,3"}, "--erase-at must be from 0 to 2"),
        ({"directions": 64}, "below the model's width, which is 64"),
    ],
)
def test_bad_input_is_named(given, changes, message):
    with pytest.raises(InputError, match=message):
        read(Options(out="-", **given | changes), Display())


def test_a_causal_model_can_be_labelled_but_not_analysed_internally(given, tmp_path):
    given = given | {"model": small_gpt(tmp_path), "out": "-"}
    with pytest.raises(InputError, match="a gpt2 model"):
        read(Options(**given), Display())
    inputs = read(Options(**given | {"data": SENTENCES.drop("mask", "pos")}), Display())
    assert inputs.settings is None
    assert "needs the columns usage, mask and pos" in inputs.warnings[0]
