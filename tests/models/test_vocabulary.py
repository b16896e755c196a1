import gzip

import pytest

from memcart.errors import InputError
from memcart.models.native.recipe import VocabularyRecipe, fairseq_baseline
from memcart.models.native.vocabulary import EOS, learn_vocabulary


def test_any_text_survives_with_byte_fallback(tmp_path):
    vocabulary = learn_vocabulary(["a plain line"], VocabularyRecipe(size=1000), tmp_path)
    ids = vocabulary.encode(["unseen: 猫 🙂"])
    assert vocabulary.decode(ids) == ["unseen: 猫 🙂"]
    assert ids[0].as_py()[-1] == EOS


def test_too_many_characters_are_explained_and_the_advice_works(tmp_path):
    texts = [chr(0x4E00 + n) * 3 for n in range(500)]
    with pytest.raises(InputError, match=r"vocabulary.size is 200.*vocabulary.size=\d+") as error:
        learn_vocabulary(texts, VocabularyRecipe(size=200), tmp_path)
    advised = int(str(error.value).rpartition("=")[2].rstrip("."))
    assert learn_vocabulary(texts, VocabularyRecipe(size=advised), tmp_path).size > 500


def test_the_baselines_tokeniser_cuts_multi30k_as_stock_sentencepiece_does(real_data, tmp_path):
    files = (real_data / f"parallel/multi30k/train.{language}.gz" for language in ("en", "de"))
    en, de = (gzip.decompress(file.read_bytes()).decode().split("\n")[:3000] for file in files)
    vocabulary = learn_vocabulary(en + de, fairseq_baseline().vocabulary, tmp_path)
    assert [len(vocabulary.encode(side).flatten()) for side in (en, de)] == [57_689, 63_018]
