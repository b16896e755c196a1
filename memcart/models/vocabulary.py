"""The SentencePiece vocabulary that all models of a language pair share."""

import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import sentencepiece

from memcart.errors import InputError
from memcart.models.recipe import Recipe, VocabularyRecipe

BOS, PAD, EOS, UNK = range(4)
"""The special token ids. They are fairseq's, so that weights mean the same in both backends."""
SPECIALS = "<s>", "<pad>", "</s>", "<unk>"

WORD_MARK = "\u2581"
"""The character that SentencePiece puts before each word."""
MODEL_FILE = "sentencepiece.model"


class SentencePieceTokeniser:
    """A tokeniser that uses the SentencePiece model stored in a folder."""

    def __init__(self, folder: Path) -> None:
        self._pieces = sentencepiece.SentencePieceProcessor(
            model_proto=(folder / MODEL_FILE).read_bytes()
        )

    @property
    def size(self) -> int:
        return int(self._pieces.get_piece_size())

    @property
    def pieces(self) -> list[str]:
        return list(self._pieces.id_to_piece(list(range(self.size))))

    def encode(self, texts: Sequence[str]) -> pa.Array:
        ids = self._pieces.encode(list(texts), add_eos=True, num_threads=1)
        return pa.array(ids, pa.list_(pa.int32()))

    def decode(self, ids: pa.Array) -> list[str]:
        return [self._pieces.decode(sentence) for sentence in ids.to_pylist()]

    def spans(self, texts: Sequence[str]) -> list[list[tuple[int, int]]]:
        encodings = self._pieces.encode(list(texts), return_type="offset_mapping", num_threads=1)
        return [
            _locate_pieces(text, encoding["pieces"], encoding["offsets"])
            for text, encoding in zip(texts, encodings, strict=True)
        ]


@dataclass(frozen=True)
class SentencePieceBackend:
    """A base class that provides the tokeniser methods of a backend that trains from scratch."""

    recipe: Recipe

    def learn_tokeniser(self, texts: Iterable[str], folder: Path) -> list[str]:
        recipe = self.recipe.vocabulary
        return _describe_size_change(recipe, learn_vocabulary(texts, recipe, folder))

    def load_tokeniser(self, folder: Path) -> SentencePieceTokeniser:
        return SentencePieceTokeniser(folder)


def _locate_pieces(
    text: str, pieces: list[str], offsets: list[tuple[int, int]]
) -> list[tuple[int, int]]:
    """Return the character span of each piece and of EOS, without leading white space.

    Tokens that together encode one character all get that character's span. The span of EOS is
    empty.
    """
    spans = [(len(text), len(text))]
    for piece, (start, end) in zip(reversed(pieces), reversed(offsets), strict=True):
        visible, is_shared = len(text[start:end].lstrip()), start == end and piece != WORD_MARK
        spans.append(spans[-1] if is_shared else (end - visible if visible else start, end))
    return spans[::-1]


def load_splitter(file: Path) -> Callable[[str], list[str]]:
    """Load any SentencePiece model, and return a function that splits a text into its pieces."""
    try:
        model = sentencepiece.SentencePieceProcessor(model_proto=file.read_bytes() or b"empty")
    except (OSError, RuntimeError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not a SentencePiece model"
        raise InputError(f"{file} cannot be read ({cause}).") from None
    return lambda text: list(model.encode(text, out_type=str))


def learn_vocabulary(
    texts: Iterable[str], recipe: VocabularyRecipe, folder: Path
) -> SentencePieceTokeniser:
    """Learn `recipe.size` pieces, or as many as the text allows, and write them into `folder`.

    If the single characters alone need more pieces than that, as in Chinese, their number is added
    to the size.
    """
    try:
        model = _train(texts, recipe)
    except (RuntimeError, ValueError) as error:
        alphabet = re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error))
        if alphabet is None:
            raise
        model = _train(texts, replace(recipe, size=recipe.size + int(alphabet[1])))
    (folder / MODEL_FILE).write_bytes(model)
    return SentencePieceTokeniser(folder)


def _describe_size_change(
    recipe: VocabularyRecipe, vocabulary: SentencePieceTokeniser
) -> list[str]:
    """Return a message for the user if the vocabulary's size differs from the recipe's."""
    wanted, size = recipe.size, vocabulary.size
    if size < wanted:
        return [
            f"The corpus is too small for {wanted:,} pieces, so the vocabulary size is lowered to "
            f"{size:,}."
        ]
    if size > wanted:
        return [
            f"The characters of the corpus need more than {wanted:,} pieces, so the vocabulary "
            f"size is raised to {size:,}."
        ]
    return []


def _train(texts: Iterable[str], recipe: VocabularyRecipe) -> bytes:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        model_type="bpe",
        vocab_size=recipe.size,
        hard_vocab_limit=False,
        bos_id=BOS,
        pad_id=PAD,
        eos_id=EOS,
        unk_id=UNK,
        byte_fallback=recipe.byte_fallback,
        character_coverage=recipe.character_coverage,
        normalization_rule_name="nmt_nfkc" if recipe.normalise else "identity",
        max_sentence_length=1 << 30,  # The default would silently skip long sentences.
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()
