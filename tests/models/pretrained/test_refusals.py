import shutil
from pathlib import Path

import pytest
import transformers

from memcart.errors import InputError
from memcart.models.pretrained.hub import ModelSource
from memcart.models.pretrained.recipe import PromptRecipe
from memcart.models.registry import find_backend
from tests.models.pretrained.helpers import PAIRS, Prepared
from tests.pretrained import BERT, T5, at_hand, small_gpt, small_nllb


@pytest.fixture
def gpt(tmp_path):
    return Path(small_gpt(tmp_path / "gpt"))


@pytest.fixture
def assert_refused(tmp_path):
    def check(message, name, *arguments, **options):
        with pytest.raises(InputError, match=message):
            Prepared(str(name), tmp_path / "tokeniser", *arguments, **options).load_untuned()

    return check


@pytest.mark.parametrize("name", ["nobody/nothing", "./no/such/folder", ""])
def test_a_missing_model(assert_refused, name, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert_refused("There is no folder .* could be downloaded from the hub", name)


def test_a_folder_that_is_no_whole_model(assert_refused, gpt):
    (gpt / "model.safetensors").write_bytes(b"cut short")
    assert_refused("cannot be loaded", gpt)
    for file in gpt.glob("tokenizer*"):
        file.unlink()
    assert_refused("has no tokeniser", gpt)
    (gpt / "model.safetensors").unlink()
    assert_refused("is not a transformers model", gpt)


def test_a_model_of_the_wrong_kind(assert_refused, gpt):
    assert_refused("needs labels, but 4 examples have 4 different ones", at_hand(BERT))
    assert_refused("can classify but cannot generate text", BERT, model={"task": "generate"})
    assert_refused("is an encoder-decoder. To classify", at_hand(T5), model={"task": "classify"})
    transformers.ViTConfig().save_pretrained(gpt)
    assert_refused("is a vit model", gpt)


def test_a_half_downloaded_model_is_completed(assert_refused, gpt, monkeypatch):
    transformers.AutoModel.from_pretrained(gpt).save_pretrained(gpt, max_shard_size="1MB")
    (gpt / "model.safetensors").unlink(missing_ok=True)
    shard = max(gpt.glob("model-*.safetensors"))
    content = shard.read_bytes()
    shard.unlink()
    assert_refused(f"is incomplete, since it lacks {shard.name}", gpt)

    def download(name, local_files_only, **options):
        if not local_files_only:
            shard.write_bytes(content)
        return gpt

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert ModelSource.find("somebody/sharded").body().config.n_layer == 2


def test_a_translator_with_two_vocabularies(assert_refused, gpt):
    transformers.FSMTConfig().save_pretrained(gpt)
    (gpt / "vocab-src.json").write_text('{"a": 4}')
    (gpt / "vocab-tgt.json").write_text('{"b": 4}')
    assert_refused("has a vocabulary for each language", gpt)


def test_language_codes(assert_refused, tmp_path):
    nllb = small_nllb(tmp_path / "nllb", PAIRS)
    assert_refused("needs to know the languages", nllb, langs="source-target")
    assert_refused("has no language code for Latin", nllb, langs="en-la")
    assert_refused("zh could be zho_Hans or zho_Hant", nllb, langs="en-zh")
    tokeniser = Prepared(nllb, tmp_path / "tokeniser", langs="fr-zh_TW").tokeniser
    codes = tokeniser.tokenizer.convert_ids_to_tokens(
        tokeniser.frame.before + tokeniser.frame.opening
    )
    assert codes == ["fra_Latn", "</s>", "zho_Hant"]


def test_labels(assert_refused, tmp_path):
    assert_refused("at least two labels, but there is only 'a'", at_hand(BERT), [("text", "a")] * 9)
    tokeniser = Prepared(BERT, tmp_path / "tokeniser", [("x", "a"), ("y", "b ")] * 4).tokeniser
    with pytest.raises(InputError, match=r"has no label 'c'\. It has a, b\."):
        tokeniser.encode(["a", "c"])


def test_a_script_that_the_model_cannot_spell_is_warned_of(tmp_path):
    notes = Prepared(at_hand(T5), tmp_path, [("The dog sleeps.", "狗在睡觉。")], "en-zh").notes
    assert "has no vocabulary entry" in notes[1]


def test_weights_that_change_under_a_run(tmp_path, gpt):
    prepared = Prepared(str(gpt), tmp_path / "tokeniser")
    shutil.copy(Path(small_nllb(tmp_path / "other", PAIRS), "model.safetensors"), gpt)
    with pytest.raises(InputError, match="its weights have changed"):
        prepared.load_untuned()


def test_a_template_needs_its_slot():
    with pytest.raises(InputError, match=r"must contain \{source\} or a"):
        PromptRecipe(template="Translate: {{source}}")


def test_without_the_extra(monkeypatch):
    monkeypatch.setattr("memcart.models.pretrained.find_spec", lambda name: None)
    kind = find_backend("hf:any")
    with pytest.raises(InputError, match=r"pip install 'memcart\[hf\]'"):
        kind.build(kind.presets["full"]())
