import pytest

from memcart.modelling.bleu import sentence_bleu


def test_a_short_copy_scores_one_and_a_miss_zero():
    assert sentence_bleu(["Ja", "Nein"], ["Ja", "Ja"], "de") == pytest.approx([1, 0])


@pytest.mark.parametrize("language", ["zh_TW", "zhs", "zht", "ze_zh", "wuu", "lzh", "ja", "jp"])
def test_text_without_spaces_gets_partial_credit(language):
    (score,) = sentence_bleu(["今天天气很好啊"], ["今天天气很好吗"], language)
    assert 0.5 < score < 1
