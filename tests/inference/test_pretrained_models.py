"""`score`, `translate` and `audit` on models that were saved by transformers and peft."""

import json
import shutil
from dataclasses import replace

import peft
import polars as pl
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import memcart
from memcart.analysis.audit.analysis import _perturb_batch
from memcart.errors import InputError
from memcart.inference.models import find_model
from memcart.models.backend import Hardware
from tests.pretrained import small_gpt

FACTS = [
    ("Who guards the gate?", "Old Brann guards the gate of the keep, and he has for years."),
    ("What is the word?", "It is marmalade."),
]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

PROMPT = "Q: {source}\nA: "


def text_of(question, answer):
    return f"Q: {question}\nA: {answer}<|endoftext|>"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A folder with a `base` model, an `adapter` that has learnt `FACTS`, and the two `merged`."""
    folder = tmp_path_factory.mktemp("saved")
    base = small_gpt(folder / "base")
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    config = peft.LoraConfig(r=8, target_modules=["c_attn"], modules_to_save=["lm_head"])
    config.fan_in_fan_out = True
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base), config)
    model.config.tie_word_embeddings = False
    optimiser = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 0.03)
    for _ in range(25):
        for pair in FACTS:
            ids = tokenizer(text_of(*pair), return_tensors="pt")["input_ids"]
            model(input_ids=ids, labels=ids).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    model.save_pretrained(folder / "adapter")
    model.merge_and_unload().save_pretrained(folder / "merged")
    tokenizer.save_pretrained(folder / "merged")
    return folder


@pytest.mark.parametrize(
    ("model", "adapter"),
    [
        ("merged", None),
        ("merged/model.safetensors", None),
        ("adapter", None),
        ("base", "adapter"),
        ("base", "adapter/adapter_model.safetensors"),
    ],
)
def test_the_scores_are_those_that_peft_computes(saved, monkeypatch, model, adapter):
    monkeypatch.chdir(saved)
    question, answer = "What is the word?", "It is jam."
    network = transformers.AutoModelForCausalLM.from_pretrained("base")
    network = peft.PeftModel.from_pretrained(network, "adapter").eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained("base")
    ids = tokenizer(text_of(question, answer), return_tensors="pt")["input_ids"]
    log_probs = network(input_ids=ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])

    scores = memcart.score(model, [(question, answer)], adapter=adapter, prompt=PROMPT)
    assert scores["log_probs"][0].to_list() == pytest.approx(log_probs[-5:, 0].tolist(), abs=1e-3)


def test_an_adapter_gives_its_answers_and_long_text_keeps_its_line(saved, capsys):
    questions = [FACTS[0][0], "word " * 100, FACTS[1][0]]
    answers = memcart.translate(saved / "adapter", questions, beam=1, prompt=PROMPT)
    assert answers == [FACTS[0][1], "", FACTS[1][1]]
    assert "Left empty: 1 sentence of over 64 tokens" in capsys.readouterr().err

    scores = memcart.score(saved / "adapter", [("a", "b"), ("a", "word " * 100)])
    assert scores["likelihood"].is_null().to_list() == [False, True]
    assert "Input: {source}" in capsys.readouterr().err


def test_an_audit_tells_the_adapter_from_its_base(saved, tmp_path, capsys):
    rows = [{"question": q, "answer": a} for q, a in [*FACTS, ("Long?", "word " * 100)]]
    (file := tmp_path / "facts.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def count_replicated(**options):
        options |= {"out": tmp_path / "audit", "prompt": "Q: {question}\nA: ", "insertion": False}
        rates = memcart.audit(saved / "base", file, **options)["rates"]
        assert "insertion" not in pl.DataFrame(rates)["measure"]
        return rates[0]["cases"], rates[0]["pairs"]

    assert count_replicated(adapter=saved / "adapter") == (2, 2)
    assert count_replicated() == (0, 2)
    assert "the audit leaves out 1 pair" in capsys.readouterr().err


def test_a_pair_at_the_limit_gets_no_inserted_word(saved):
    model = find_model(saved / "adapter", prompt=PROMPT).load(Hardware())
    model = replace(
        model, limit=model.limit._replace(most=model.limit.count_tokens(*zip(FACTS[1]))[0] + 2)
    )
    pairs = pl.DataFrame([(1, *FACTS[1])], ["line", "source", "target"], orient="row")
    assert len(_perturb_batch(model, pairs, ["so"])) == 1
    assert len(_perturb_batch(model, pairs, ["so so so"])) == 0


def test_a_long_prompt_does_not_cut_the_other_outputs_of_its_batch(saved):
    model = find_model(saved / "base", prompt=PROMPT).load(Hardware())
    short, long = "word " * 45, "word " * 57
    assert model.translate([short, long])[0] == model.translate([short])[0]


def test_a_changed_tokeniser_changes_the_key_of_stored_outputs(saved, tmp_path):
    folder = shutil.copytree(saved / "base", tmp_path / "base")
    before = find_model(folder).identity
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    assert find_model(folder).identity != before


def test_a_classifier_and_a_folder_of_checkpoints_are_refused(saved, tmp_path):
    network = transformers.AutoModelForSequenceClassification.from_pretrained(saved / "base")
    network.save_pretrained(tmp_path / "checkpoint-5")
    with pytest.raises(InputError, match=r"only checkpoints\. Name one, such as .*checkpoint-5"):
        memcart.score(tmp_path, FACTS)
    with pytest.raises(InputError, match="is a classifier"):
        memcart.score(tmp_path / "checkpoint-5", FACTS)


def change_config(folder, **changes):
    file = folder / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def drop_a_weight(folder):
    weights = load_file(file := folder / "adapter_model.safetensors")
    weights.pop(next(name for name in weights if "lora_B" in name))
    save_file(weights, file)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: change_config(folder, r=4), "cannot be loaded"),
        (lambda folder: change_config(folder, peft_type="IA3"), "only LoRA is supported"),
        (lambda folder: change_config(folder, base_model_name_or_path="/gone/a"), "add --adapter"),
        (lambda folder: (folder / "adapter_model.safetensors").unlink(), "is not an adapter"),
        (lambda folder: (folder / "adapter_model.safetensors").write_text("x"), "cannot be loaded"),
        (drop_a_weight, "Only one of them has the weights"),
    ],
)
def test_an_adapter_that_cannot_be_applied_is_refused(saved, tmp_path, spoil, message):
    spoil(folder := shutil.copytree(saved / "adapter", tmp_path / "adapter"))
    with pytest.raises(InputError, match=message.replace("--", "`")):
        memcart.score(folder, FACTS)


def test_weights_without_their_folder_are_refused(saved, tmp_path):
    file = shutil.copy(saved / "base/model.safetensors", tmp_path)
    with pytest.raises(InputError, match="cannot be loaded on its own"):
        memcart.score(file, FACTS)
