"""The SentencePiece vocabulary that all models of a language pair share."""

import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import sentencepiece

from memcart.models.native.recipe import VocabularyRecipe

BOS, EOS = 1, 2
"""SentencePiece's default ids. BOS is never fed or produced, and packed batches need no pad."""

_FILE = "sentencepiece.model"


class Vocabulary:
    def __init__(self, folder: Path) -> None:
        self._pieces = sentencepiece.SentencePieceProcessor(
            model_proto=(folder / _FILE).read_bytes()
        )

    @property
    def size(self) -> int:
        return int(self._pieces.get_piece_size())

    def encode(self, texts: Sequence[str]) -> pa.Array:
        ids = self._pieces.encode(list(texts), add_eos=True, num_threads=1)
        return pa.array(ids, pa.list_(pa.int32()))

    def decode(self, ids: pa.Array) -> list[str]:
        return [self._pieces.decode(sentence) for sentence in ids.to_pylist()]


def learn_vocabulary(texts: Iterable[str], recipe: VocabularyRecipe, folder: Path) -> Vocabulary:
    """Learn `recipe.size` pieces, or as many as the text can fill.

    Where single characters alone take more than that, as in Chinese, they come on top.
    """
    try:
        model = _train(texts, recipe)
    except (RuntimeError, ValueError) as error:
        alphabet = re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error))
        if alphabet is None:
            raise
        model = _train(texts, replace(recipe, size=recipe.size + int(alphabet[1])))
    (folder / _FILE).write_bytes(model)
    return Vocabulary(folder)


def _train(texts: Iterable[str], recipe: VocabularyRecipe) -> bytes:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        model_type="bpe",
        vocab_size=recipe.size,
        hard_vocab_limit=False,
        byte_fallback=recipe.byte_fallback,
        character_coverage=recipe.character_coverage,
        max_sentence_length=1 << 30,  # The default would skip long sentences in silence.
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()
