from dataclasses import replace

import pyarrow as pa
import pytest
import torch

from memcart.models.backend import Hardware, Training
from memcart.models.native.backend import NativeBackend
from memcart.models.recipe import smoke
from memcart.models.vocabulary import SentencePieceTokeniser
from tests.generated import cipher_pairs

NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(scope="session")
def tokeniser(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokeniser")
    texts = [text for pair in cipher_pairs(600) for text in (pair.source, pair.target)]
    NativeBackend(smoke()).learn_tokeniser(texts, folder)
    return folder


@pytest.fixture(scope="session")
def pairs(tokeniser):
    vocabulary, generated = SentencePieceTokeniser(tokeniser), cipher_pairs(600)
    return pa.table(
        {
            "source": vocabulary.encode([pair.source for pair in generated]),
            "target": vocabulary.encode([pair.target for pair in generated]),
        }
    )


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
def hardware(request):
    return Hardware(gpu=request.param == "cuda")


@pytest.fixture(params=["fastest", "plain"])
def either_way(request, monkeypatch):
    monkeypatch.setenv("MEMCART_PLAIN", "1" if request.param == "plain" else "0")


@pytest.fixture(scope="session", params=["pre", "post"])
def model(request, hardware, pairs, tokeniser, tmp_path_factory):
    """Half trained, so that it is unsure and beam search has choices to make."""
    recipe = smoke()
    recipe = replace(
        recipe,
        model=replace(recipe.model, norm=request.param, decoder_layers=2, dropout=0.1),
        training=replace(recipe.training, batch_tokens=256, epochs=4),
    )
    backend, folder = NativeBackend(recipe), tmp_path_factory.mktemp("checkpoint")
    backend.train(pairs, tokeniser, Training(seed=3, hardware=hardware), folder)
    return backend.load(folder, hardware)
