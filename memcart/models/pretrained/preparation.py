"""Choosing a pretrained model's task and prompt for a corpus, and checking that they match."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import pyarrow.compute as pc

from memcart.errors import require
from memcart.formatting import join_some, pluralise, printable
from memcart.models.backend import Texts, TokenLimit
from memcart.models.pretrained.frame import (
    Languages,
    PromptFrame,
    build_generation_frame,
    build_plain_frame,
)
from memcart.models.pretrained.hub import ModelSource
from memcart.models.pretrained.recipe import SLOT, Recipe
from memcart.models.pretrained.tokeniser import PretrainedTokeniser

_MAX_UNKNOWN_SHARE = 0.01
_MIN_PER_LABEL = 4
"""The lowest mean number of examples per label. With fewer, the targets count as free text."""


def prepare_tokeniser(
    name: str, recipe: Recipe, texts: Texts
) -> tuple[PretrainedTokeniser, list[str]]:
    """Choose the task and prompt of the model `name`, and check them against `texts`.

    Return the tokeniser and the messages for the user.
    """
    tokeniser, warnings = build_tokeniser(name, recipe, texts.languages), []
    tokenizer, frame = tokeniser.tokenizer, tokeniser.frame
    if frame.labels:
        labels = Counter(text.strip() for b in texts.usable() for text in b["target"].to_pylist())
        warnings = check_labels(labels, f"As a classifier, the {frame.base.kind} {name}")
        frame = replace(frame, labels=sorted(labels))
    longest, unknown = _measure_corpus(PretrainedTokeniser(tokenizer, frame), texts)
    frame = replace(frame, longest_output=0 if texts.languages else longest)
    if unknown > _MAX_UNKNOWN_SHARE:
        warnings.append(
            f"{name} has no vocabulary entry for {unknown:.0%} of the tokens, and scores them all "
            "as the unknown token. Choose a model that supports this script."
        )
    return PretrainedTokeniser(tokenizer, frame), [
        _describe_frame(frame),
        *(f"Warning: {warning}" for warning in warnings),
    ]


def build_tokeniser(name: str, recipe: Recipe, languages: Languages) -> PretrainedTokeniser:
    """Build the tokeniser of the model `name`. A classifier gets one label as a placeholder."""
    base = ModelSource.find(name)
    tokenizer, task = base.tokenizer(), recipe.model.task
    if task == "classify" or (task == "auto" and base.kind == "encoder"):
        require_classifier(base)
        frame = build_plain_frame(base, tokenizer, recipe.prompt.template or SLOT)
        return PretrainedTokeniser(tokenizer, replace(frame, labels=[""]))
    require_generator(base)
    frame = build_generation_frame(base, tokenizer, recipe.prompt, languages)
    return PretrainedTokeniser(tokenizer, frame)


def find_token_limit(tokeniser: PretrainedTokeniser) -> TokenLimit:
    """Return the model's limit, with a function that counts the tokens that it applies to."""
    frame = tokeniser.frame

    def count(sources: Sequence[str], targets: Sequence[str]) -> list[int]:
        ids = tokeniser.encode_pairs(sources, [""] * len(targets) if frame.labels else targets)
        return list(map(frame.length, *(side.value_lengths().to_pylist() for side in ids)))

    return TokenLimit(count, frame.positions, frame.base.name)


def require_generator(base: ModelSource) -> None:
    """Raise an input error unless `base` can generate text, which an encoder cannot."""
    require(
        base.kind != "encoder",
        f"{base.name} is an encoder, which can classify but cannot generate text. Choose an "
        "encoder-decoder such as google/flan-t5-small, or a causal model.",
    )


def require_classifier(base: ModelSource) -> None:
    """Raise an input error unless `base` can classify, which an encoder-decoder cannot."""
    require(
        base.kind != "encoder-decoder",
        f"{base.name} is an encoder-decoder. To classify, choose an encoder such as "
        "distilbert/distilbert-base-uncased, or a causal model.",
    )


def check_labels(labels: Counter[str], where: str) -> list[str]:
    """Check that the targets look like class labels, and return any warning.

    `labels` must have been counted in the order of the file, so that a header row can be noticed.
    """
    examples, first = labels.total(), next(iter(labels))
    shown = join_some([repr(printable(label, 40)) for label in sorted(labels)])
    require(len(labels) > 1, f"{where} needs at least two labels, but there is only {shown}.")
    require(
        _MIN_PER_LABEL * len(labels) <= examples,
        f"{where} needs labels, but {pluralise(examples, 'example')} have {len(labels):,} "
        f"different ones: {shown}. Choose the text and then the label with --columns. Only an "
        "encoder-decoder or a causal model can be trained to generate text.",
    )
    warning = (
        f"Only the first record has the label {printable(first, 40)!r}. If that row is a header, "
        "add --header."
    )
    return [warning] if labels[first] == 1 else []


def _measure_corpus(tokeniser: PretrainedTokeniser, texts: Texts) -> tuple[int, float]:
    """Return the longest target's length in tokens, and the fraction of unknown tokens."""
    frame, unknown_id = tokeniser.frame, tokeniser.tokenizer.unk_token_id
    longest, tokens, unknown = 0, 0, 0
    for batch in texts.usable():
        ids = tokeniser.encode(batch["target"].to_pylist())
        longest = max([longest, *ids.value_lengths().to_pylist()])
        if unknown_id not in (None, frame.end):
            ids = tokeniser.encode_sources(batch["source"].to_pylist()) if frame.labels else ids
            tokens += len(flat := ids.flatten())
            unknown += pc.sum(pc.equal(flat, unknown_id)).as_py() or 0
    return longest, unknown / max(1, tokens)


def _describe_frame(frame: PromptFrame) -> str:
    model = f"The {frame.base.kind} {frame.base.name} ({frame.base.revision[:8]})"
    if frame.labels:
        return f"{model} gets a new head for {len(frame.labels)} labels."
    return f"{model} uses the prompt {frame.prompt!r}."
