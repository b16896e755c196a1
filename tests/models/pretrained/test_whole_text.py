"""The ids of a pair against those that the model's own tokeniser gives for the whole text."""

import json
from dataclasses import replace

import pytest
import transformers

from memcart.errors import InputError
from memcart.models.pretrained.frame import PromptFrame
from memcart.models.pretrained.tokeniser import PretrainedTokeniser, bare_ids
from tests.corpus.helpers import pairs_of
from tests.models.pretrained.helpers import PAIRS, Prepared
from tests.pretrained import CHAT, T5, at_hand

TEMPLATES = {
    "zephyr": "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}</s>\n{% endfor %}",
    "llama-2": "{% for m in messages %}{% if m.role == 'assistant' %} {{ m.content | trim }} </s>"
    "{% else %}<s>[INST] {{ m.content | trim }} [/INST]{% endif %}{% endfor %}",
}
TARGETS = ["the end", "  the end ", "\nthe", "5 men", "(Ja!)"]


def small_llama(folder, chat_template=None):
    """Save a model with Llama's kind of tokeniser, which marks the start of a text as a word's."""
    letters = sorted({*map(chr, range(33, 127)), "▁", "\n"})
    merges = [("▁", "t"), ("h", "e"), ("▁t", "he"), ("▁", "▁"), ("▁", "e"), ("n", "d")]
    pieces = ["<unk>", "<s>", "</s>", *letters, *map("".join, merges)]
    vocabulary = {piece: n for n, piece in enumerate(pieces)}
    tokenizer = transformers.LlamaTokenizer(vocabulary, merges, add_bos_token=True)
    tokenizer.chat_template = chat_template
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(pieces), num_hidden_layers=1, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return str(folder)


def join_sides(prepared):
    frame, sides = prepared.tokeniser.frame, prepared.ids.to_pydict().values()
    return [frame.wrap(source) + target for source, target in zip(*sides, strict=True)]


@pytest.mark.parametrize("kind", [*TEMPLATES, "smollm"])
def test_each_assistant_turn_has_the_tokens_of_its_whole_conversation(tmp_path, kind):
    name = at_hand(CHAT) if kind == "smollm" else small_llama(tmp_path / "model", TEMPLATES[kind])
    turns = [{"role": "system", "content": "Be the best."}]
    for target in TARGETS:
        turns += [{"role": "user", "content": "the\n\n⟦assistant⟧ ⟦⟦ {source}"}]
        turns += [{"role": "assistant", "content": target}]
    pairs = pairs_of([[{"messages": turns}]], None, name="chat")
    prepared = Prepared(name, tmp_path / "tokeniser", pairs, "source-target")
    tokenizer, tokeniser = prepared.tokeniser.frame.base.tokenizer(), prepared.tokeniser
    for number, ids in enumerate(join_sides(prepared)):
        whole = tokenizer.apply_chat_template(turns[: 2 * number + 3]).input_ids
        assert ids == whole[: len(ids)]
        assert ids[-1] == tokenizer.eos_token_id
        assert not tokenizer.decode(whole[len(ids) :]).strip()
    scored = tokeniser.decode(prepared.ids["target"])
    assert [*map(str.strip, scored)] == [*map(str.strip, TARGETS)]
    assert [*map(len, tokeniser.spans(TARGETS))] == [*map(len, prepared.ids["target"].to_pylist())]


@pytest.mark.parametrize("template", [None, "Q:{source}\nA:\n", "{source}"])
def test_a_plain_prompt_gains_no_word_marks(tmp_path, template):
    name, pairs = small_llama(tmp_path / "model"), [("the dog.", target) for target in TARGETS]
    prepared = Prepared(name, tmp_path / "tokeniser", pairs, prompt={"template": template})
    prompt = (template or "English: {source}\nGerman: ").format(source="the dog.")
    wholes = prepared.tokeniser.tokenizer([f"{prompt}{target}</s>" for target in TARGETS])
    assert join_sides(prepared) == wholes.input_ids


def test_a_special_token_in_the_text_leaves_the_other_tokens_as_they_are(tmp_path):
    name = small_llama(tmp_path / "model", TEMPLATES["zephyr"])
    pairs = [("the </s>", "the<s> end"), ("the </x>", "the<x> end")]
    prepared = Prepared(name, tmp_path / "tokeniser", pairs, "source-target")
    special, plain = map(prepared.tokeniser.tokenizer.convert_ids_to_tokens, join_sides(prepared))
    assert special == ["s" if piece == "x" else piece for piece in plain]


def test_a_template_that_rejects_a_conversation_is_named(tmp_path):
    refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('No system') }}{% endif %}"
    name = small_llama(tmp_path / "model", refusal + TEMPLATES["zephyr"])
    pairs = pairs_of([[{"system": "Be", "prompt": "Hi", "response": "Ho"}]], None, name="chat")
    with pytest.raises(InputError, match=r"system, user, assistant: No system.*prompt\.chat=false"):
        Prepared(name, tmp_path / "tokeniser", pairs, "source-target")
    prepared = Prepared(name, tmp_path / "plain", pairs, "source-target", prompt={"chat": False})
    text = prepared.tokeniser.tokenizer.decode(join_sides(prepared)[0], skip_special_tokens=True)
    assert text == "Input: System: Be\n\nUser: Hi\nOutput: Ho"


def test_a_run_that_tokenised_the_parts_apart_goes_on_doing_so(tmp_path):
    prepared = Prepared(small_llama(tmp_path / "model"), tmp_path / "tokeniser")
    replace(prepared.tokeniser.frame, whole=None, source_space=" ").write(prepared.folder)
    assert "whole" not in json.loads((prepared.folder / "memcart-frame.json").read_text())
    stored = PretrainedTokeniser(prepared.tokeniser.tokenizer, PromptFrame.read(prepared.folder))
    expected = [[[*ids, 2]] for ids in bare_ids(stored.tokenizer, [" the dog", " end"])]
    assert [side.to_pylist() for side in stored.encode_pairs(["the dog"], ["end"])] == expected


def test_an_encoder_reads_its_whole_prompt(tmp_path):
    prepared = Prepared(at_hand(T5), tmp_path, prompt={"template": '"{source}" in German'})
    tokeniser = prepared.tokeniser
    expected = tokeniser.tokenizer([f'"{source}" in German' for source, _ in PAIRS]).input_ids
    assert [*map(tokeniser.frame.wrap, prepared.ids["source"].to_pylist())] == expected


def test_t5gemma_starts_its_decoder_as_transformers_does(tmp_path):
    import torch

    name = small_llama(tmp_path / "model")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "head_dim": 4}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 128}
    sizes |= {"bos_token_id": 1, "eos_token_id": 2}
    config = transformers.T5GemmaConfig(encoder=sizes, decoder=sizes, vocab_size=128)
    transformers.T5GemmaForConditionalGeneration(config).save_pretrained(name)
    prepared = Prepared(name, tmp_path / "tokeniser", PAIRS[:1])
    model, (source, target) = prepared.load_untuned(), prepared.ids.to_pylist()[0].values()
    loss = model.network(
        torch.tensor([model.frame.wrap(source)]), labels=torch.tensor([target])
    ).loss
    assert -sum(model.score(prepared.ids)[0].as_py()) == pytest.approx(loss.item() * len(target))
