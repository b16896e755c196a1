import pyarrow as pa
import pytest
import torch

from memcart.inference.models import PretrainedModel
from memcart.models.backend import Hardware
from memcart.models.internals import no_edit
from memcart.models.native.internals import NativeInternals
from memcart.models.native.model import NativeModel
from memcart.models.native.transformer import Transformer
from memcart.models.pretrained.internals import PretrainedInternals
from memcart.models.recipe import ModelRecipe
from memcart.models.vocabulary import EOS
from tests.pretrained import T5, shrunk, small_marian, small_nllb

PAIRS = [("the quick brown fox jumps", "der flinke braune Fuchs springt")] * 5
SIZES = {"encoder_layers": 2, "decoder_layers": 3, "width": 16, "feed_forward": 16, "heads": 2}


@pytest.fixture(scope="module", params=["pre", "post", "t5", "marian", "nllb"])
def opened(request, tmp_path_factory):
    """A model, its internals, and two sources of unlike length."""
    kind, folder = request.param, tmp_path_factory.mktemp("model") / "model"
    torch.manual_seed(0)
    if kind in ("pre", "post"):
        recipe = ModelRecipe(**SIZES, norm=kind, dropout=0)
        model = NativeModel.on(Hardware(), Transformer(recipe, 20))
        internals, end = NativeInternals(model), EOS
    else:
        if kind == "t5":
            shrunk(T5, folder, d_model=16, d_ff=16, d_kv=8, num_layers=2, num_decoder_layers=1)
        else:
            (small_marian if kind == "marian" else small_nllb)(folder, PAIRS)
        model = PretrainedModel(str(folder), "en-de").load(Hardware()).model
        internals, end = PretrainedInternals(model), model.frame.end
    return model, internals, [[7, 8, 9, end], [10, 11, 12, 13, 14, 15, end]]


@pytest.mark.parametrize("beam", [1, 2])
def test_unedited_it_translates_as_the_model_does(opened, beam):
    model, internals, sources = opened
    wanted = model.generate(pa.table({"source": sources}), beam)["ids"].to_pylist()
    assert internals.translate(sources, beam, no_edit) == wanted


def test_attention_is_spread_over_a_sources_own_places(opened):
    _, internals, sources = opened
    length = internals.locate_source(sources[0]).length
    within = internals.self_attention(sources, no_edit)[0, :, :length, :length]
    across = internals.cross_attention(sources, sources, no_edit)[0, :, :4, :length]
    alone = internals.cross_attention(sources[:1], sources[:1], no_edit)[0]
    assert len(within) == len(internals.layers)
    torch.testing.assert_close(within.sum(-1), torch.ones(within.shape[:-1]))
    torch.testing.assert_close(across, alone)


def test_a_step_of_cross_attention_has_read_only_the_tokens_before_its_own(opened):
    _, internals, (source, target) = opened
    changed = [*target[:2], 5, *target[3:]]
    (first,), (second,) = (
        internals.cross_attention([source], [ids], no_edit) for ids in (target, changed)
    )
    assert first.shape[1] == len(target)
    assert ((first - second).abs().amax((0, 2)) > 0).tolist().index(True) == 3


def test_a_place_is_hidden_in_one_layer_at_a_time(opened):
    _, internals, (source, _) = opened
    sources, start = [source, [5, *source[1:]]], internals.locate_source(source).start
    usual = internals.states(sources)
    altered = internals.states_without(sources, [start] * 2, usual)

    def predict_token(states):
        return ((states[:, 0, start + 1] - states[:, 1, start + 1]).norm(dim=1) > 1e-5).tolist()

    assert predict_token(usual) == [False, True, True][: len(usual)]
    assert predict_token(altered) == [False, False, True][: len(usual)]


def test_an_edit_reaches_the_decoder_and_ends_with_its_call(opened):
    _, internals, sources = opened
    last, usual = len(internals.layers), internals.cross_attention(sources, sources, no_edit)

    def level_states(number, states):
        return states * 0 if number == last else states

    weights = internals.cross_attention(sources, sources, level_states)[1]
    torch.testing.assert_close(weights, torch.full_like(weights, 1 / weights.shape[-1]))
    assert not torch.allclose(weights, usual[1])
    assert torch.equal(internals.cross_attention(sources, sources, no_edit), usual)
