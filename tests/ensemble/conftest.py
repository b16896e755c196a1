import shutil
from dataclasses import replace

import pytest

import memcart
from memcart.hashing import model_seed
from memcart.jobs.cluster import runner
from memcart.models.native.backend import NativeBackend
from memcart.models.registry import BACKENDS
from tests.generated import cipher_pairs, write_tsv


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_tsv(tmp_path_factory.mktemp("corpus") / "cipher.tsv", cipher_pairs(200, 10))


@pytest.fixture(scope="session")
def run(corpus):
    """`memcart.run` on a small corpus, giving its one summary."""

    def run(out, corpus=corpus, **options):
        defaults = {"langs": "xx-yy", "models": 4, "preset": "smoke"}
        return memcart.run(corpus, out=out, **defaults | options)["xx-yy"]

    return run


@pytest.fixture(scope="session")
def finished(run, tmp_path_factory):
    """An undisturbed run of 4 models. Tests read it, or change a `copy`."""
    folder = tmp_path_factory.mktemp("finished") / "run"
    run(folder)
    return folder


@pytest.fixture
def use_backend(shared_ray, monkeypatch):
    """Faults are planted in a subclass of the real backend, which then runs on real workers."""
    monkeypatch.setitem(runner._PAUSES, "exception", (0, 0))
    return lambda kind: monkeypatch.setitem(
        BACKENDS, "native", replace(BACKENDS["native"], build=kind)
    )


@pytest.fixture
def plant(use_backend):
    def plant(fault, models):
        """Train these models under the recipe that `fault` returns, if it returns."""

        class Faulty(NativeBackend):
            def train(self, pairs, tokeniser, training, folder):
                is_struck = training.seed in [model_seed(1, model) for model in models]
                recipe = fault(self.recipe) if is_struck else self.recipe
                NativeBackend(recipe).train(pairs, tokeniser, training, folder)

        use_backend(Faulty)

    return plant


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")
