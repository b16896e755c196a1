"""A straightforward `torch.nn.Transformer`, the speed baseline where fairseq is not used."""

from collections.abc import Iterator
from itertools import count
from math import sqrt
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from memcart.bench.workload import OUTPUT_LIMIT, Workload
from memcart.models.backend import Epoch, Hardware, Precision, Training
from memcart.models.device import DTYPES, claim
from memcart.models.native.batches import Sentences, plan_batches
from memcart.models.native.transformer import sinusoids
from memcart.models.vocabulary import EOS, PAD


class TorchTransformer:
    """A baseline engine that uses the native engine's batches, autocast and fused Adam.

    It has no key-value cache for decoding.
    """

    def __init__(self, workload: Workload) -> None:
        self._workload, model = workload, workload.recipe.model
        self._words = nn.Embedding(workload.recipe.vocabulary.size, model.width)
        nn.init.normal_(self._words.weight, std=model.width**-0.5)
        self._layers = nn.Transformer(
            model.width,
            model.heads,
            model.encoder_layers,
            model.decoder_layers,
            model.feed_forward,
            model.dropout,
            batch_first=True,
        )
        for part in self._layers.modules():  # The recipe has no dropout in these two places.
            if isinstance(part, nn.MultiheadAttention):
                part.dropout = 0
            elif isinstance(part, nn.TransformerEncoderLayer | nn.TransformerDecoderLayer):
                part.dropout.p = 0
        self._all = nn.ModuleList([self._words, self._layers])

    def model(self, hardware: Hardware, precision: Precision) -> Self:
        self._device, self._dtype = claim(hardware), DTYPES[precision]
        self._all.to(self._device).eval()
        # The fast path fails under autocast.
        torch.backends.mha.set_fastpath_enabled(precision == "fp32")
        return self

    def _autocast(self) -> Any:
        return torch.autocast(self._device.type, self._dtype, self._dtype != torch.float32)

    def _batches(self, pairs: pa.Table, tokens: int, seed: int = 0) -> Iterator[list[Any]]:
        """Yield each batch as its row indices, followed by a padded grid for each column."""
        sides = [Sentences(column) for column in pairs.columns]
        for rows in plan_batches(sides[0].lengths, sides[-1].lengths, tokens, seed):
            grids = []
            for side in sides:
                is_real = np.arange(side.lengths[rows].max()) < side.lengths[rows, None]
                grid = np.full(is_real.shape, PAD)
                grid[is_real] = side.tokens(rows)
                grids.append(torch.from_numpy(grid).to(self._device))
            yield [rows, *grids]

    def _embed(self, tokens: Tensor) -> Tensor:
        width, length = self._words.embedding_dim, tokens.shape[1]
        table = sinusoids(1 << length.bit_length(), width, self._device, torch.float32)
        return table[:length].add(self._words(tokens), alpha=sqrt(width))

    def _encode(self, source: Tensor) -> tuple[Tensor, Tensor]:
        padding = source == PAD
        return self._layers.encoder(self._embed(source), src_key_padding_mask=padding), padding

    def _states(self, previous: Tensor, memory: Tensor, padding: Tensor) -> Any:
        later = self._layers.generate_square_subsequent_mask(previous.shape[1], self._device)
        return self._layers.decoder(
            self._embed(previous), memory, later, None, None, padding, tgt_is_causal=True
        )

    def _logits(self, source: Tensor, target: Tensor) -> Tensor:
        previous = F.pad(target[:, :-1], (1, 0), value=EOS)
        return F.linear(self._states(previous, *self._encode(source)), self._words.weight)

    def train(self, pairs: pa.Table, training: Training) -> None:
        self.model(training.hardware, training.precision)._all.train()
        recipe = self._workload.recipe.training
        optimiser = torch.optim.AdamW(self._all.parameters(), 1e-6, (0.9, 0.98), fused=True)
        scaler = torch.amp.GradScaler(self._device.type, enabled=training.precision == "fp16")
        batches = list(self._batches(pairs, recipe.batch_tokens, training.seed))
        smoothing = recipe.label_smoothing
        for epoch in count(1):
            for first in range(0, len(batches), recipe.batches_per_update):
                for _, source, target in batches[first : first + recipe.batches_per_update]:
                    with self._autocast():
                        logits = self._logits(source, target).flatten(0, 1)
                        loss = F.cross_entropy(
                            logits, target.flatten(), ignore_index=PAD, label_smoothing=smoothing
                        )
                    scaler.scale(loss).backward()
                scaler.step(optimiser)
                scaler.update()
                optimiser.zero_grad()
            training.on_epoch(Epoch(epoch, 0, loss.item(), 0, 0, 0, 0))

    @torch.inference_mode()
    def score(self, pairs: pa.Table) -> pa.Array:
        target = Sentences(pairs["target"])
        log_probs = np.empty(target.offsets[-1], np.float32)
        for rows, source, wanted in self._batches(pairs, self._workload.inference_batch_tokens):
            with self._autocast():
                scores = self._logits(source, wanted).log_softmax(-1).gather(2, wanted[..., None])
            log_probs[target.token_indices(rows)] = (
                scores[wanted != PAD][:, 0].float().cpu().numpy()
            )
        return pa.LargeListArray.from_arrays(target.offsets, log_probs)

    @torch.inference_mode()
    def generate(self, pairs: pa.Table, beam: int = 1) -> pa.Table:
        """Decode greedily, always up to the batch's length limit."""
        outputs: dict[int, list[int]] = {}
        tokens = 2 * self._workload.inference_batch_tokens
        for rows, source in self._batches(pairs.select(["source"]), tokens):
            ids = torch.full_like(source[:, :1], EOS)
            with self._autocast():
                encoded = self._encode(source)
                for _ in range(OUTPUT_LIMIT.factor * source.shape[1] + OUTPUT_LIMIT.slack):
                    logits = F.linear(self._states(ids, *encoded)[:, -1], self._words.weight)
                    ids = torch.cat([ids, logits.argmax(1, keepdim=True)], 1)
            outputs |= zip(rows.tolist(), ids[:, 1:].tolist(), strict=True)
        return pa.table({"ids": [outputs[row] for row in range(len(pairs))]})
