import json
import re
from dataclasses import replace
from itertools import product

import numpy as np
import polars as pl
import pytest
import torch

import memcart
from memcart.errors import InputError
from memcart.models.backend import Hardware
from memcart.models.device import claim
from memcart.models.pretrained.hub import ModelSource
from memcart.progress import Display
from memcart.studies.compounds import Options, read
from memcart.studies.compounds.items import RELATIONS, Compound
from memcart.studies.compounds.methods import INVALID, ChoiceQuestion, Choices
from memcart.studies.compounds.novel import NovelCompound, generate_from_hypernyms
from tests.pretrained import GPT, T5, at_hand, shrunk
from tests.studies.in_process import run_in_memory

NOUNS = "cup", "box", "shop", "leg", "loan", "farm", "tool", "book", "mill"
HEADS = dict(zip(NOUNS, RELATIONS, strict=True))
MODIFIERS = ["red", "old", "sea", "sun", "ice", "oak"]
KNOWN = [{"compound": f"{m} {h}", "relation": HEADS[h]} for m, h in product(MODIFIERS, HEADS)]
"""The head tells the relation."""
NOVEL = [
    {"original": row["compound"], "compound": new}
    for row in KNOWN[:18]
    for modifier, head in [row["compound"].split()]
    for new in (f"{modifier}dish {head}", f"{modifier} thing")
]


def by_method(table):
    return table.rows_by_key("method", named=True, unique=True)


def read_inputs(data, **options):
    return read(Options(data=data, out="-", **options), Display())


def nine_rows(**changes):
    compound = Compound.from_templates("car door", "PARTONOMY", "a car")
    rows = [
        {"compound": "car door", "relation": name, "paraphrase": text, "surprisal_a": 1}
        | {"correct": int(name == "PARTONOMY")}
        for name, text in zip(RELATIONS, compound.paraphrases, strict=True)
    ]
    return [rows[0] | changes, *rows[1:]]


def test_the_released_scores(real_data, tmp_path):
    results = run_in_memory("compounds", tmp_path, data=real_data / "studies/compounds/lnc.tsv.gz")
    main, (warning,) = results.main, results.warnings
    assert "marks 64 compounds as malformed" in warning
    found = main["accuracy"].join(main["malformed"], "method", maintain_order="left")
    found = found.select(
        "method", "accuracy", "reciprocal_rank", pl.col("if_malformed") * 64, "if_other", "majority"
    )
    assert found.with_columns(pl.selectors.float().round(4)).rows() == [
        ("recorded: bert-base-uncased", 0.3174, 0.5398, 59, 0.2533, 0.4042),
        ("recorded: falcon-7b", 0.4237, 0.5924, 62, 0.3659, 0.4042),
        ("recorded: Mistral-7B-v0.3", 0.4087, 0.5707, 59, 0.3543, 0.4042),
        ("recorded: Mistral-7B-Instruct-v0.3", 0.4266, 0.5925, 58, 0.3758, 0.4042),
    ]


def test_the_published_json_is_read_without_its_slips(real_data, tmp_path):
    file, records = real_data / "studies/compounds/lnc.tsv.gz", []
    rows = pl.read_csv(file, separator="\t").sort("id", -pl.col("correct"))
    for group in rows.partition_by("id"):
        right, *wrong = group.select(label="relation", paraphrase="paraphrase_released").to_dicts()
        head = group.select("id", "compound", num="number").row(0, named=True)
        records.append(head | {"correct": right, "incorrect": wrong})
    (published := tmp_path / "paraphrases.json").write_text(json.dumps(records))
    found, wanted = (
        read_inputs(data, outputs="replies.csv").compounds for data in (published, file)
    )
    assert found == [replace(compound, is_malformed=False) for compound in wanted]
    with pytest.raises(InputError, match="row 1: the field correct, and each entry in the list"):
        read_inputs([records[0] | {"incorrect": ["a"]}])


def test_our_wording_is_the_published_one(real_data):
    published = read_inputs(real_data / "studies/compounds/lnc.tsv.gz").compounds
    paraphrases = {compound.text: compound.paraphrases for compound in published}
    for text, modifier in ("chain armor", "chains"), ("bottle cap", "a bottle"), ("rice wine", ""):
        assert Compound.from_templates(text, "COMP-R", modifier).paraphrases == paraphrases[text]
    people = Compound.from_templates("country people", "LOCATION", "the country", is_plural=True)
    assert people.paraphrases == paraphrases["country people"]
    assert people.sentences[1] == "country people are people that contain the country"


def test_a_tie_is_wrong_and_takes_the_worse_rank(tmp_path):
    results = run_in_memory("compounds", tmp_path, data=nine_rows(surprisal_a=2)[::-1])
    (row,) = results.main["accuracy"].to_dicts()
    assert (row["accuracy"], row["invalid"], row["reciprocal_rank"]) == (0, 1, 1 / 8)
    assert Choices.lowest(np.array([[2.0, 1, 3]])).relations == [1]


class TestQuestions:
    door = Compound.from_templates("car door", "PARTONOMY", "a car")

    def test_replies(self):
        question = ChoiceQuestion.of(self.door, self.door, 1, seed=1)
        replies = {
            "3": question.order[2],
            "It is option 9. Not 2.": question.order[8],
            "A door  that is part of a car.": self.door.gold,
            "a door that uses a car, or a door that contains a car": INVALID,
            "10": INVALID,
            "": INVALID,
        }
        assert {reply: question.parse_reply(reply) for reply in replies} == replies

    def test_solved_examples_are_solved(self):
        *examples, last = ChoiceQuestion.of(self.door, self.door, 3, seed=1).prompt.split("\n\n")
        numbers = [re.search(r"Answer: (\d)$", example)[1] for example in examples]
        wanted = "an oil that is composed of olives", "a grater intended", "a cabin that is located"
        for example, number, text in zip(examples, numbers, wanted, strict=True):
            assert f"\n{number}. {text}" in example
        assert "Answer" not in last

    def test_a_compound_is_not_its_own_example(self):
        oil = Compound.from_templates("olive oil", "COMP-R")
        assert ChoiceQuestion.of(oil, oil, 1, seed=1).prompt.count('"olive oil"') == 1


class TestNovelCompounds:
    def test_only_the_noun_and_its_article_change(self):
        box = Compound.from_templates("glove box", "CONT-R", "gloves")
        same_head, same_modifier = (
            NovelCompound.of(box, text) for text in ("accessory box", "glove object")
        )
        assert (same_head.condition, same_modifier.condition) == ("sameHead", "sameMod")
        assert same_head.compound.paraphrases[1] == "a box that contains accessories"
        assert same_modifier.compound.paraphrases[1] == "an object that contains gloves"

    def test_a_noun_that_the_wording_also_has(self):
        store = NovelCompound.of(
            Compound.from_templates("part store", "PURPOSE", "parts"), "item store"
        )
        assert store.compound.paraphrases[3] == "a store that is part of items"

    def test_wordnet(self, tmp_path):
        synsets = {
            "glove": "01 glove 0 001 @ {handwear} n 0000",
            "box": "01 box 0 002 ~ {glove} n 0000 @ {container} n 0000",
            "handwear": "02 hand_wear 0 handwear 0 000",
            "container": "01 container 0 000",
        }
        offsets = {name: f"{100 * n:08}" for n, name in enumerate(synsets)}
        lines = [f"{offsets[k]} 06 n {v.format(**offsets)} | a gloss" for k, v in synsets.items()]
        (tmp_path / "data.noun").write_text("".join(f"{line:99}\n" for line in lines))
        index = ["  1 A licence.", "box n 2 2 @ ~ 2 0 {box} {glove}", "glove n 1 1 @ 1 0 {glove}"]
        (tmp_path / "index.noun").write_text("\n".join(index).format(**offsets))
        compounds = [Compound.from_templates(text, "CONT-R") for text in ("glove box", "shoe box")]
        found = [novel.compound.text for novel in generate_from_hypernyms(tmp_path, compounds)]
        assert found == ["handwear box", "glove container"]


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    sizes = {"n_layer": 1, "n_embd": 16, "n_head": 2, "n_positions": 256}
    return shrunk(GPT, tmp_path_factory.mktemp("untrained"), **sizes)


def train_on(model, folder, sentences):
    """To be quick, the softmax is over the tokens that any paraphrase has."""
    claim(Hardware())
    base = ModelSource.find(model)
    network, tokenizer = base.generator().eval(), base.tokenizer()
    tokenizer.pad_token = tokenizer.eos_token
    ids = tokenizer(
        [tokenizer.bos_token + sentence for sentence in sentences],
        padding=True,
        return_tensors="pt",
    ).input_ids
    tokens, places = ids.unique(return_inverse=True)
    vectors = network.transformer.wte.weight[tokens].detach().requires_grad_()
    optimiser = torch.optim.Adam([vectors, *network.parameters()], 1e-2)
    for _ in range(200):
        states = network.transformer(inputs_embeds=vectors[places[:, :-1]]).last_hidden_state
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy((states @ vectors.T).mT, places[:, 1:]).backward()
        optimiser.step()
    network.transformer.wte.weight.data[tokens] = vectors.detach()
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def test_surprisal_finds_the_relations_that_a_model_was_taught(untrained, tmp_path):
    compounds = read_inputs(KNOWN, model=untrained).compounds
    model = train_on(
        untrained, tmp_path / "model", [compound.sentences[compound.gold] for compound in compounds]
    )
    unrelated = [row | {"relation": RELATIONS[n // 6]} for n, row in enumerate(KNOWN)]
    given = {"model": model, "methods": "surprisal"}
    planted, control = (
        run_in_memory("compounds", tmp_path, data=data, **given).main["accuracy"]
        for data in (KNOWN, unrelated)
    )
    assert planted["method"].to_list() == ["surprisal", "summed surprisal"]
    assert planted["accuracy"].min() > 0.9
    assert control["accuracy"].max() < 0.3
    assert planted["majority"][0] == pytest.approx(1 / 9)


def by_the_head(prompt):
    """It falls back on PURPOSE."""
    question = prompt.rpartition("\n\n")[2]
    text = question.split('"')[1]
    compound = Compound.from_templates(text, HEADS.get(text.split()[1], "PURPOSE"))
    return re.search(rf"(\d)\. {compound.paraphrases[compound.gold]}$", question, re.M)[1]


def write_replies(system, folder):
    """As for any other system: the first start lists the prompts."""
    file = folder / "replies.jsonl"
    with pytest.raises(InputError, match=r"has no output for \d+ inputs"):
        run_in_memory("compounds", folder, data=KNOWN, novel=NOVEL, outputs=file)
    prompts = pl.read_ndjson(folder / "unanswered.jsonl")["source"]
    pl.DataFrame({"source": prompts, "output": map(system, prompts)}).write_ndjson(file)
    return file


def run_with_replies(system, folder):
    file = write_replies(system, folder)
    return run_in_memory("compounds", folder, data=KNOWN, novel=NOVEL, outputs=file)


def test_prompting_finds_that_only_a_new_head_hurts(tmp_path):
    results = run_with_replies(by_the_head, tmp_path)
    novel = by_method(results.main["novel"])
    same_head, same_modifier = novel["prompting, sameHead"], novel["prompting, sameMod"]
    assert results.main["accuracy"]["accuracy"].to_list() == [1]
    assert same_head["accuracy"] == same_head["same_choice"] == same_modifier["originals"] == 1
    assert same_modifier["accuracy"] == same_modifier["majority"] == pytest.approx(1 / 9)
    assert same_modifier["same_choice"] == pytest.approx(same_modifier["by_chance"])
    assert same_modifier["purpose"] == 1
    assert not results.warnings


@pytest.mark.parametrize("number", ["1", None])
def test_a_favourite_place_or_a_copied_answer_stays_at_chance(number, tmp_path):
    results = run_with_replies(lambda prompt: number or prompt.split("Answer: ")[1][0], tmp_path)
    (row,) = results.main["accuracy"].to_dicts()
    assert row["accuracy"] < 0.3
    assert row["invalid"] == 0
    assert results.main["novel"]["same_choice"].mean() < 0.4
    assert ["'1' for 54 compounds" in warning for warning in results.warnings] == (
        [True] if number else []
    )


def test_replies_that_name_no_option_are_wrong_and_reported(tmp_path):
    results = run_with_replies(lambda _: "No idea.", tmp_path)
    assert results.main["accuracy"].select("accuracy", "invalid").row(0) == (0, 1)
    assert results.main["novel"]["same_choice"].to_list() == [0, 0]
    assert "100% of the choices are invalid" in results.warnings[0]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([{"compound": "car door"}], {}, "has no column relation"),
        (
            [{"compound": "door", "relation": "PURPOSE"}],
            {},
            "row 1: compound must be a modifier and",
        ),
        (nine_rows(relation="PART"), {}, "row 1: relation must be one of COMP-R"),
        (nine_rows(relation="USG-R"), {}, "has 0 for COMP-R, 2 for USG-R"),
        (nine_rows(correct=1), {}, "needs one correct paraphrase, not 2"),
        (nine_rows(paraphrase=" "), {}, "the paraphrase is empty"),
        (nine_rows(surprisal_a="nan"), {}, "surprisal_a must be a number"),
        (KNOWN, {}, "Give --model or --outputs, or add a column"),
        (KNOWN, {"model": "a", "outputs": "b"}, "not both"),
        (KNOWN, {"outputs": "b", "likeliest": True}, "--likeliest needs a --model"),
        (KNOWN, {"outputs": "b", "methods": "surprisal"}, "surprisal needs a causal or a masked"),
        (nine_rows(), {"solved": 3}, "--solved does not apply to surprisal"),
        (KNOWN, {"outputs": "b", "wordnet": "nowhere"}, "must contain WordNet's original"),
        (KNOWN, {"outputs": "b", "novel": [NOVEL[0] | {"original": "a b"}]}, "'a b' is not among"),
        (KNOWN, {"outputs": "b", "novel": [NOVEL[0] | {"compound": "a b"}]}, "exactly one noun"),
        (KNOWN, {"outputs": "b", "novel": [NOVEL[0] | {"condition": "sameMod"}]}, "is sameHead"),
        (
            nine_rows(),
            {"novel": [{"original": "car door", "compound": "car gate"}]},
            "need --model",
        ),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(InputError, match=message):
        read_inputs(data, **options)


def test_a_model_is_used_as_its_kind_allows(bert, untrained):
    kinds = {bert: {"surprisal"}, at_hand(T5): {"prompting"}, untrained: {"surprisal", "prompting"}}
    assert {model: read_inputs(KNOWN, model=model).methods for model in kinds} == kinds
    with pytest.raises(InputError, match="prompting needs a --model that generates text"):
        read_inputs(KNOWN, model=bert, methods="prompting")
    with pytest.raises(InputError, match="at most 256 tokens"):
        read_inputs(KNOWN, model=untrained, solved=3)


def test_a_model_is_scored_and_asked_on_novel_compounds_too(untrained, tmp_path):
    given = {"data": KNOWN[:4], "novel": NOVEL[:4], "model": untrained, "likeliest": True}
    results = run_in_memory("compounds", tmp_path, **given)
    assert results.main["accuracy"].select("invalid", "majority").rows() == [(0, 0.25)] * 3
    assert results.main["novel"]["compounds"].to_list() == [2] * 3 * 2
    assert set(results.other_tables["choices"].filter(method="prompting")["reply"]) <= set(
        "123456789"
    )


def test_the_command(tmp_path, capsys):
    data, novel, out = (tmp_path / name for name in ("known.csv", "novel.csv", "out"))
    pl.DataFrame(KNOWN).write_csv(data)
    pl.DataFrame(NOVEL).write_csv(novel)
    replies = write_replies(by_the_head, tmp_path)
    memcart.command(
        "study", "compounds", data, "--outputs", replies, "--novel", novel, "--out", out
    )
    assert "prompting, sameMod" in capsys.readouterr().out
    (row,) = json.loads((out / "summary.json").read_text())["tables"]["accuracy"]
    assert (row["accuracy"], row["majority"]) == (1, pytest.approx(1 / 9))
    assert len(pl.read_csv(out / "choices.csv")) == len(KNOWN) + len(NOVEL)
    assert {file.stem for file in out.glob("*.png")} == {"accuracy", "confusion", "novel"}
