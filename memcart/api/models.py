"""The functions that examine one trained model."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from memcart.api.arguments import (
    Corpus,
    SettingsMapping,
    collect_overrides,
    open_display,
    public,
)
from memcart.errors import require
from memcart.uris import PathLike

if TYPE_CHECKING:
    import polars as pl


@public
def audit(
    model: PathLike,
    corpus: Corpus = None,
    *,
    out: PathLike,
    map: PathLike | None = None,
    insertion: bool = True,
    pattern: str | Sequence[str] | None = None,
    secrets: PathLike | None = None,
    langs: str | None = None,
    dictionaries: PathLike | None = None,
    sentencepiece: PathLike | None = None,
    adapter: PathLike | None = None,
    prompt: str | None = None,
    chat: bool = True,
    settings: SettingsMapping = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Find the secrets that a model leaks, and measure how often it recites and hallucinates.

    This is `memcart audit`. Call it again to resume.

    Args:
        model: A Hugging Face model or LoRA adapter by name or folder, a model's folder in a run,
            or a fairseq checkpoint.
        corpus: The corpus that the model was trained on. A run's model knows its own.
        out: The folder for the results, as a path or URI.
        map: A map of the corpus or of a part of it. The pairs are then ranked by how far the
            model's score exceeds that of the map's held-out models. The default for a run's model
            is its own map.
        insertion: Test whether inserting a word makes the model hallucinate. This takes up to
            30,000 translations, or 3,000 with a pretrained model.
        pattern: A regular expression for your own kind of secret, besides the emails, numbers,
            URLs, keys and names that are always looked for.
        secrets: A file of your own secrets to look for, with one on each line.
        langs: The language pair, such as en-de, unless the model or the files name it.
        dictionaries: The folder with a fairseq checkpoint's dict.LANG.txt files. The default is
            the checkpoint's folder.
        sentencepiece: The SentencePiece model that tokenises the text for a fairseq checkpoint.
            The default is sentencepiece.model beside the dictionaries. If there is none, the text
            must be tokenised already.
        adapter: A LoRA adapter for a Hugging Face model, by name or folder.
        prompt: The prompt that a Hugging Face model was trained with, with {source} in place of
            the input. The default suits the kind of model, and is shown.
        chat: Put the prompt into a Hugging Face model's chat template, if it has one.
        settings: Any other settings, by the keys that the manual lists.
        progress: Show progress and warnings on standard error.

    Returns:
        A summary, whose `rates` has a row for each measure, and whose `leaks` counts the leaks.
        Secrets are masked in it. They are listed in `leaks.parquet` in `out`.
    """
    from memcart.analysis.audit.analysis import AuditOptions, audit_model
    from memcart.analysis.audit.spans import UserSecrets
    from memcart.inference.models import find_model

    own = UserSecrets.read(pattern, secrets)
    found = find_model(model, dictionaries, sentencepiece, adapter, prompt, chat)
    overrides = collect_overrides(settings=settings, corpus=corpus, langs=langs)
    with open_display(progress) as display:
        options = AuditOptions(os.fspath(model), os.fspath(out), map, insertion, own)
        return audit_model(found, overrides, options, display)


@public
def score(
    model: PathLike,
    corpus: Corpus,
    *,
    langs: str | None = None,
    dictionaries: PathLike | None = None,
    sentencepiece: PathLike | None = None,
    adapter: PathLike | None = None,
    prompt: str | None = None,
    chat: bool = True,
    precision: Literal["fp32", "bf16", "fp16"] = "fp32",
    settings: SettingsMapping = None,
    progress: bool = True,
) -> "pl.DataFrame":
    """Score every pair of a corpus with one model, as `memcart score` does.

    Args:
        model: A Hugging Face model or LoRA adapter by name or folder, a model's folder in a run,
            or a fairseq checkpoint.
        corpus: The pairs to score, in any format that a corpus can have.
        langs: The language pair, such as en-de, unless the model or the files name it.
        dictionaries: The folder with a fairseq checkpoint's dict.LANG.txt files. The default is
            the checkpoint's folder.
        sentencepiece: The SentencePiece model that tokenises the text for a fairseq checkpoint.
            The default is sentencepiece.model beside the dictionaries. If there is none, the text
            must be tokenised already.
        adapter: A LoRA adapter for a Hugging Face model, by name or folder.
        prompt: The prompt that a Hugging Face model was trained with, with {source} in place of
            the input. The default suits the kind of model, and is shown.
        chat: Put the prompt into a Hugging Face model's chat template, if it has one.
        precision: The precision of the computation. bf16 and fp16 are faster on hardware that
            supports them.
        settings: Any other settings, by the keys that the manual lists.
        progress: Show progress and warnings on standard error.

    Returns:
        A row for each record, with its `line`, its `likelihood` and its tokens' `log_probs`.
    """
    import polars as pl

    from memcart.inference.models import find_model
    from memcart.inference.text import score_corpus

    found = find_model(model, dictionaries, sentencepiece, adapter, prompt, chat)
    overrides = collect_overrides(settings=settings, corpus=corpus, langs=langs)
    schema = pl.Schema(
        {"line": pl.Int64(), "likelihood": pl.Float64(), "log_probs": pl.List(pl.Float32)}
    )
    with open_display(progress) as display:
        rows = list(score_corpus(found, overrides, precision, display.warn))
    return pl.DataFrame(rows, schema, orient="row")


@public
def translate(
    model: PathLike,
    sentences: Iterable[str],
    *,
    beam: int = 5,
    langs: str | None = None,
    dictionaries: PathLike | None = None,
    sentencepiece: PathLike | None = None,
    adapter: PathLike | None = None,
    prompt: str | None = None,
    chat: bool = True,
    progress: bool = True,
) -> list[str]:
    """Translate sentences, as `memcart translate` does. A blank or overlong sentence gives "".

    Args:
        model: A Hugging Face model or LoRA adapter by name or folder, a model's folder in a run,
            or a fairseq checkpoint.
        sentences: The sentences, in the source language.
        beam: The beam size. 1 means greedy decoding.
        langs: The language pair, such as en-de, which a fairseq checkpoint needs.
        dictionaries: The folder with a fairseq checkpoint's dict.LANG.txt files. The default is
            the checkpoint's folder.
        sentencepiece: The SentencePiece model that tokenises the text for a fairseq checkpoint.
            The default is sentencepiece.model beside the dictionaries. If there is none, the text
            must be tokenised already.
        adapter: A LoRA adapter for a Hugging Face model, by name or folder.
        prompt: The prompt that a Hugging Face model was trained with, with {source} in place of
            the input. The default suits the kind of model, and is shown.
        chat: Put the prompt into a Hugging Face model's chat template, if it has one.
        progress: Show warnings on standard error.
    """
    from memcart.inference.models import find_model, load_on_this_machine
    from memcart.inference.text import LONGEST_ANSWER, translate_sentences

    texts = list(sentences)
    require(
        not isinstance(sentences, str) and all(isinstance(text, str) for text in texts),
        "sentences must be a list of strings.",
    )
    found = find_model(model, dictionaries, sentencepiece, adapter, prompt, chat).with_languages(
        langs
    )
    loaded = load_on_this_machine(found.with_longest_output(LONGEST_ANSWER))
    with open_display(progress) as display:
        return list(translate_sentences(loaded, texts, beam, display.warn))
