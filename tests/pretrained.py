"""Pretrained models for the tests. `python -m tests.pretrained` downloads the real ones."""

import json
from functools import cache

import pytest

from memcart.errors import InputError

T5 = "google/flan-t5-small"
GPT = "distilbert/distilgpt2"
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
BERT = "distilbert/distilbert-base-uncased"


@cache
def _base(name):
    from memcart.models.pretrained.hub import ModelSource

    return ModelSource.find(name)


def at_hand(name):
    """Its name, if it is in the cache or can be downloaded."""
    try:
        return _base(name).name
    except InputError as error:
        pytest.skip(str(error))


def shrunk(name, folder, **sizes):
    """A small model of `name`'s kind with random weights, and its real tokeniser."""
    import torch
    import transformers

    base = _base(at_hand(name))
    config = type(base.config())(**(base.config().to_diff_dict() | sizes))
    auto = {
        "encoder": transformers.AutoModel,
        "causal model": transformers.AutoModelForCausalLM,
        "encoder-decoder": transformers.AutoModelForSeq2SeqLM,
    }[base.kind]
    torch.manual_seed(0)
    auto.from_config(config).save_pretrained(folder)
    base.tokenizer().save_pretrained(folder)
    return str(folder)


def small_bert(folder):
    sizes = {"n_layers": 4, "dim": 64, "hidden_dim": 128, "n_heads": 2, "initializer_range": 0.08}
    return shrunk(BERT, folder, dropout=0.0, attention_dropout=0.0, **sizes)


def small_gpt(folder):
    return shrunk(GPT, folder, n_layer=2, n_embd=32, n_head=2, n_positions=64)


def _translator(folder, tokenizer, config, model, start):
    sizes = {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in _SIDE.items()}
    ids = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
    original = config(
        vocab_size=len(tokenizer), d_model=16, decoder_start_token_id=start, **sizes, **ids
    )
    model(original).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


_SIDE = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}


def small_marian(folder, pairs):
    """Like an OPUS-MT model with several target languages, whose two sides are cut differently."""
    import sentencepiece
    import transformers

    folder.mkdir()
    pieces = ["</s>", "<unk>", ">>deu<<", ">>nld<<"]
    for side, texts in zip(("source", "target"), zip(*pairs, strict=True), strict=True):
        with (folder / f"{side}.spm").open("wb") as file:
            options = {"vocab_size": 70, "hard_vocab_limit": False, "minloglevel": 2}
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(texts), model_writer=file, **options
            )
        original = sentencepiece.SentencePieceProcessor(model_file=file.name)
        pieces += map(original.id_to_piece, range(3, len(original)))
    vocabulary = {piece: n for n, piece in enumerate(dict.fromkeys([*pieces, "<pad>"]))}
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    files = (str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    tokenizer = transformers.MarianTokenizer(*files)
    kinds = transformers.MarianConfig, transformers.MarianMTModel
    return _translator(folder, tokenizer, *kinds, start=tokenizer.pad_token_id)


def small_nllb(folder, pairs):
    """With NLLB's tokeniser class and language codes, and letters for pieces."""
    import transformers

    letters = sorted({*"".join(text for pair in pairs for text in pair).replace(" ", "▁")})
    vocabulary = {piece: n for n, piece in enumerate(["<s>", "<pad>", "</s>", "<unk>", *letters])}
    tokenizer = transformers.NllbTokenizer(vocabulary, [])
    kinds = transformers.M2M100Config, transformers.M2M100ForConditionalGeneration
    return _translator(folder, tokenizer, *kinds, start=tokenizer.eos_token_id)


if __name__ == "__main__":
    for model in T5, GPT, CHAT, BERT:
        _base(model)
