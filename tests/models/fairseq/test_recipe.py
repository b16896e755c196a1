"""What the driver does without fairseq."""

import pytest

from memcart.errors import InputError
from tests.generated import cipher_pairs, write_tsv
from tests.helpers import memcart_command
from tests.models.fairseq.helpers import backend_with


def test_a_pasted_recipe_inherits_nothing():
    pasted = (
        "-a fconv_iwslt_de_en --optimizer nag \\\n--lr=0.25 \\ --max-tokens 4096 \\\n"
        "  --max-update 50"
    )
    backend = backend_with(pasted)
    assert backend.recipe.flags() == pasted.replace("\\", "").split()
    assert (backend.score_ceiling, backend.passes(102_400)) == (1, 2)


def test_a_single_flag_overrides_a_setting():
    backend = backend_with("--label-smoothing 0.25", epochs=3, max_updates=None)
    assert "--criterion=label_smoothed_cross_entropy" in backend.recipe.flags()
    assert (backend.score_ceiling, backend.passes(10**6)) == (0.75, 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"flags": "--adam-betas '(0.9"}, "No closing quotation"),
        ({"optimiser": "muon"}, "must be adam"),
        ({"schedule": "linear"}, "must be inverse_sqrt"),
    ],
)
def test_what_fairseq_cannot_do_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        backend_with(**changes)


def test_without_fairseq_the_error_gives_the_command(tmp_path, monkeypatch):
    monkeypatch.setenv("MEMCART_FAIRSEQ_HOME", str(tmp_path))
    corpus = write_tsv(tmp_path / "xx-yy.tsv", cipher_pairs(100))
    done = memcart_command("run", corpus, "--backend=fairseq", "--out", tmp_path / "run")
    assert done.returncode == 2
    assert done.stderr.strip().endswith("memcart fairseq install")
    assert not (tmp_path / "run/run.json").exists()
