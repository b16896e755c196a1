from dataclasses import replace

import pyarrow as pa
import pytest
import torch

from memcart.errors import DivergedError, InputError
from memcart.modelling.scoring import likelihood
from memcart.models.backend import Hardware, Training
from memcart.models.fairseq.backend import WEIGHTS
from memcart.models.fairseq.dictionary import write_dictionary
from memcart.models.fairseq.importing import read_checkpoint
from memcart.models.fairseq.storage import load_nested
from memcart.models.vocabulary import SentencePieceTokeniser
from tests.helpers import memcart_command
from tests.models.fairseq.helpers import backend_with, write_pieces

pytestmark = pytest.mark.usefixtures("fairseq")

LSTM = "--arch lstm --encoder-embed-dim 24 --decoder-embed-dim 24 --decoder-out-embed-dim 24"
OTHER_TRAINING = (
    "--optimizer nag --lr 0.3 --clip-norm 1 --lr-scheduler fixed --force-anneal 2 --lr-shrink 0.5 "
    "--criterion cross_entropy --batch-size 64 --update-freq 1,2 --max-epoch 3"
)


def train(backend, pairs, tokeniser, folder, **options):
    folder.mkdir()
    epochs = []
    backend.train(pairs, tokeniser, Training(5, on_epoch=epochs.append, **options), folder)
    return load_nested(folder / WEIGHTS), [replace(epoch, seconds=0) for epoch in epochs]


@pytest.mark.parametrize("flags", ["", f"{LSTM} {OTHER_TRAINING}"], ids=["preset", "own flags"])
def test_the_weights_are_those_of_fairseq_train_to_the_bit(pairs, tokeniser, tmp_path, flags):
    backend = backend_with(flags, {"dropout": 0.2}, max_updates=40)
    ours, _ = train(backend, pairs, tokeniser, tmp_path / "ours")

    vocabulary = SentencePieceTokeniser(tokeniser)
    write_pieces(vocabulary, pairs, tmp_path / "train")
    write_dictionary(vocabulary.pieces, tmp_path / "dict.txt")
    binarise = "--trainpref train --srcdict dict.txt --joined-dictionary -s source -t target"
    train_flags = "--seed 5 --cpu --disable-validation --valid-subset train --num-workers 0"
    for arguments in (
        ["preprocess", *binarise.split()],
        ["train", "data-bin", *backend.recipe.flags(), *train_flags.split()],
    ):
        done = memcart_command("fairseq", *arguments, cwd=tmp_path, env={"OMP_NUM_THREADS": "1"})
        assert done.returncode == 0, done.stderr
    theirs = read_checkpoint(tmp_path / "checkpoints/checkpoint_last.pt")["model"]
    names = [name for name in ours if "_float_tensor" not in name]
    assert len(names) > 10
    assert [name for name in names if not ours[name].equal(theirs[name])] == []


@pytest.mark.parametrize(
    ("flags", "precision"),
    [("", "fp32"), (OTHER_TRAINING, "fp32"), ("--eval-bleu --eval-bleu-detok moses", "bf16")],
    ids=["preset", "own flags", "half precision"],
)
def test_a_saved_state_goes_on_as_if_nothing_had_happened(
    pairs, tokeniser, tmp_path, flags, precision
):
    def save(done, write):
        (tmp_path / str(done)).mkdir()
        write(tmp_path / str(done))

    backend, updates = backend_with(flags, {"dropout": 0.2}, max_updates=36), []
    options = {"offer_state": save, "on_update": lambda *both: updates.append(both)}
    weights, epochs = train(
        backend, pairs, tokeniser, tmp_path / "whole", precision=precision, **options
    )
    assert updates == [(done + 1, len(updates)) for done in range(len(updates))]
    for done in 1, epochs[0].updates, epochs[1].updates + 1:
        state = tmp_path / str(done)
        resumed, later = train(
            backend,
            pairs,
            tokeniser,
            tmp_path / f"{done} on",
            precision=precision,
            resume_from=state,
        )
        torch.testing.assert_close(resumed, weights, rtol=0, atol=0)
        assert later == [epoch for epoch in epochs if epoch.updates > done]
    assert (tmp_path / f"{done} on" / WEIGHTS).read_bytes() == (
        tmp_path / "whole" / WEIGHTS
    ).read_bytes()


@pytest.mark.parametrize(
    ("flags", "precision"),
    [
        (LSTM, "fp32"),
        (
            "--arch fconv --encoder-embed-dim 16 --encoder-layers [(16,3)] --decoder-embed-dim 16 "
            "--decoder-layers [(16,3)] --decoder-out-embed-dim 16",
            "fp32",
        ),
        ("--activation-fn gelu --decoder-learned-pos --attention-dropout 0.1", "bf16"),
    ],
    ids=["lstm", "fconv", "changed transformer"],
)
def test_any_architecture_learns_and_its_scorer_agrees_with_its_decoder(
    pairs, tokeniser, hardware, tmp_path, flags, precision
):
    backend = backend_with(flags, max_updates=60)
    _, epochs = train(
        backend, pairs, tokeniser, tmp_path / "m", hardware=hardware, precision=precision
    )
    assert epochs[-1].nll < 0.8 * epochs[0].nll
    model, one = backend.load(tmp_path / "m", hardware), pairs.slice(0, 1)
    output = model.generate(one)
    rescored = model.score(one.set_column(1, "target", output["ids"]))
    assert rescored[0].as_py() == pytest.approx(output["log_probs"][0].as_py(), abs=1e-4)
    assert len(likelihood(model, pairs)) == len(pairs)
    assert len(model.generate(pairs.slice(0, 0))) == len(model.score(pairs.slice(0, 0))) == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--no-such-flag 1", "unrecognized arguments: --no-such-flag"),
        ("--arch nothing", "invalid choice: 'nothing'"),
        ("--encoder-attention-heads 5", "divisible"),
        ("--user-dir /no/such/folder", "/no/such/folder"),
        ("--lr-scheduler polynomial_decay", "fairseq rejected its flags"),
        ("--fp16", "set memcart's precision"),
        ("--seed 42", "each model's seed"),
        ("--patience 3", "no validation set"),
        ("--stop-min-lr 1e-9", "stop before its first update"),
        ("--distributed-world-size 8", "multiply --update-freq"),
        ("--num-batch-buckets 3", "fairseq rejected its flags"),
        ("--arch lstm --optimizer nag --max-epoch 1", "no batch size"),
        ("--max-epoch 0", "no limit on training"),
        ("--max-tokens 5", "A source has 7 tokens, but fairseq accepts at most 5"),
    ],
)
def test_bad_flags_are_refused_by_name(pairs, tokeniser, tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        backend_with(flags).train(pairs, tokeniser, Training(1, stop_after=1), tmp_path)


def test_a_pair_longer_than_a_batch_is_still_scored(pairs, tokeniser, tmp_path):
    backend = backend_with()
    backend.train(pairs, tokeniser, Training(1, stop_after=1), tmp_path)
    long = pa.table({"source": [[5] * 2999 + [2]], "target": [[6, 2]]})
    assert len(backend.load(tmp_path, Hardware()).score(long)[0]) == 2


@pytest.mark.parametrize(("rate", "message"), [(1e30, "not finite"), (100, "loss rose from")])
def test_divergence_is_raised_and_leaves_nothing(pairs, tokeniser, tmp_path, rate, message):
    backend = backend_with(learning_rate=rate, max_updates=4)
    with pytest.raises(DivergedError, match=message):
        backend.train(pairs, tokeniser, Training(1), tmp_path)
    assert not list(tmp_path.iterdir())
