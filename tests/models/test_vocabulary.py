import gzip
from dataclasses import replace

import pytest

from memcart.models.auto import auto
from memcart.models.fairseq.dictionary import read_dictionary, write_dictionary
from memcart.models.native.backend import NativeBackend
from memcart.models.recipe import VocabularyRecipe, fairseq_baseline, tiny
from memcart.models.vocabulary import EOS, learn_vocabulary


def test_any_text_survives_with_byte_fallback(tmp_path):
    vocabulary = learn_vocabulary(["a plain line"], VocabularyRecipe(size=1000), tmp_path)
    ids = vocabulary.encode(["unseen: 猫 🙂"])
    assert vocabulary.decode(ids) == ["unseen: 猫 🙂"]
    assert ids[0].as_py()[-1] == EOS


@pytest.mark.parametrize("text", ["می\u200cرود", "10³ ½ \ufb01", "\ufffd", "a\x00b", "\u200b"])
def test_models_see_the_users_text(text, tmp_path):
    vocabulary = learn_vocabulary(["a plain line", text], auto(1000).vocabulary, tmp_path)
    assert vocabulary.decode(vocabulary.encode([text])) == [text]


def test_white_space_in_pieces_does_not_break_fairseqs_dictionary(tmp_path):
    texts = ["a line\nand\ranother\xa0one"] * 9
    pieces = learn_vocabulary(texts, auto(1000).vocabulary, tmp_path).pieces
    write_dictionary(pieces, tmp_path / "dict.txt")
    assert len(set(read_dictionary(tmp_path / "dict.txt"))) == len(pieces)


def test_a_vocabulary_too_small_for_the_characters_is_raised_and_that_is_said(tmp_path):
    texts = [chr(0x4E00 + n) * 3 for n in range(500)]
    backend = NativeBackend(replace(tiny(), vocabulary=VocabularyRecipe(size=200)))
    (note,) = backend.learn_tokeniser(texts, tmp_path)
    vocabulary = backend.load_tokeniser(tmp_path)
    assert note.endswith(f"raised to {vocabulary.size}.")
    assert vocabulary.decode(vocabulary.encode(texts)) == texts


def test_the_baselines_tokeniser_cuts_multi30k_as_stock_sentencepiece_does(real_data, tmp_path):
    files = (real_data / f"parallel/multi30k/train.{language}.gz" for language in ("en", "de"))
    en, de = (gzip.decompress(file.read_bytes()).decode().split("\n")[:3000] for file in files)
    vocabulary = learn_vocabulary(en + de, fairseq_baseline().vocabulary, tmp_path)
    assert [len(vocabulary.encode(side).flatten()) for side in (en, de)] == [57_689, 63_018]


def test_each_id_has_its_span_of_the_original_text(tmp_path):
    vocabulary = learn_vocabulary(["a fish", "a dish"] * 9, VocabularyRecipe(size=300), tmp_path)
    text = "  a\xa0 \ufb01sh \N{FISH}"
    (ids,), (spans,) = vocabulary.encode([text]), vocabulary.spans([text])
    assert len(spans) == len(ids)
    assert [text[start:end] for start, end in spans] == ["a", "\ufb01sh", " ", *"\N{FISH}" * 4, ""]
