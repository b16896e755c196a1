"""The encoder-decoder transformer and its checkpoints.

The model has tied embeddings, sinusoidal positions and ReLU. The positions, the initialisation and
the placement of dropout follow fairseq's `transformer` with `--share-all-embeddings`.
"""

import json
from dataclasses import asdict
from functools import cache
from math import log, sqrt
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from memcart.models.native.batches import Packed, PackedBatch
from memcart.models.native.cache import DecoderCache, KeysAndValues
from memcart.models.native.layers import DecoderLayer, EncoderLayer
from memcart.models.native.operations import Operations
from memcart.models.recipe import ModelRecipe

_FIRST_POSITION = 2  # fairseq counts from one past its padding id.

_CHECKPOINT_FILE = "model.safetensors"


@cache  # Tables are never evicted, since a captured CUDA graph holds their addresses.
def sinusoids(length: int, width: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Return fairseq's sinusoidal position embeddings, as [length, width]."""
    half = width // 2
    rates = torch.exp(torch.arange(half) * -(log(10_000) / (half - 1)))
    angles = torch.arange(_FIRST_POSITION, _FIRST_POSITION + length)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], dim=1).to(device, dtype)


def _apply_final_norm(norm: nn.LayerNorm | None, x: Tensor, ops: Operations) -> Tensor:
    """Apply the final layer norm, which only pre-norm models have."""
    return x if norm is None else ops.normalise(norm, x)


class Transformer(nn.Module):
    def __init__(self, recipe: ModelRecipe, vocabulary_size: int) -> None:
        super().__init__()
        self.recipe = recipe
        self.embedding = nn.Parameter(
            torch.randn(vocabulary_size, recipe.width) / sqrt(recipe.width)
        )
        self._encoder = [EncoderLayer(recipe) for _ in range(recipe.encoder_layers)]
        self._decoder = [DecoderLayer(recipe) for _ in range(recipe.decoder_layers)]
        self.encoder, self.decoder = nn.ModuleList(self._encoder), nn.ModuleList(self._decoder)
        self.encoder_norm, self.decoder_norm = (
            nn.LayerNorm(recipe.width) if recipe.norm == "pre" else None for _ in range(2)
        )

    @property
    def device(self) -> torch.device:
        return self.embedding.device

    def embed_source(self, tokens: Tensor) -> Tensor:
        return F.embedding(tokens, self.embedding)

    def embed_target(self, tokens: Tensor) -> Tensor:
        return F.embedding(tokens, self.embedding)

    def logits(self, states: Tensor, ops: Operations) -> Tensor:
        return ops.multiply(states, self.embedding.T)

    def forward(self, batch: PackedBatch, ops: Operations) -> Tensor:
        """Return the decoder state from which each target token is predicted."""
        source = self.embed_source(batch.source.tokens)
        return self.forward_embedded(source, self.embed_target(batch.previous.tokens), batch, ops)

    def forward_embedded(
        self, source: Tensor, previous: Tensor, batch: PackedBatch, ops: Operations
    ) -> Tensor:
        """Compute `forward` from token embeddings that have already been looked up."""
        encoded, target = self._encode(source, batch.source, ops), batch.previous
        x = ops.dropout(self._add_positions(previous, target.positions, target.longest))
        for layer in self._decoder:
            x = layer(x, target, encoded, batch.source, ops)
        return _apply_final_norm(self.decoder_norm, x, ops)

    def start(self, source: Packed, beam: int, steps: int, ops: Operations) -> DecoderCache:
        """Encode `source`, and return a cache for decoding `beam` hypotheses per sentence."""
        encoded = self._encode(self.embed_source(source.tokens), source, ops)
        memory = [
            KeysAndValues.of_source(ops.project(d.cross.key_value, encoded).whole(), source)
            for d in self._decoder
        ]
        rows = beam * len(source.lengths)
        return DecoderCache(
            memory, [KeysAndValues.empty(layer.stored, rows, steps) for layer in memory]
        )

    def step(self, tokens: Tensor, cache: DecoderCache, ops: Operations) -> Tensor:
        """Feed one token per hypothesis to the decoder, and return the next token's logits."""
        position = cache.past[0].longest
        x = self._add_positions(self.embed_target(tokens), position, position + 1)
        for layer, past, memory in zip(self._decoder, cache.past, cache.memory, strict=True):
            x = layer.step(x, past, memory, ops)
        return self.logits(_apply_final_norm(self.decoder_norm, x, ops), ops)

    def _encode(self, words: Tensor, source: Packed, ops: Operations) -> Tensor:
        x = ops.dropout(self._add_positions(words, source.positions, source.longest))
        for layer in self._encoder:
            x = layer(x, source, ops)
        return _apply_final_norm(self.encoder_norm, x, ops)

    def _add_positions(self, words: Tensor, positions: Tensor | int, longest: int) -> Tensor:
        """Scale the token embeddings and add the position embeddings."""
        width = self.recipe.width
        table = sinusoids(1 << longest.bit_length(), width, words.device, words.dtype)
        encodings = (
            table[positions] if isinstance(positions, int) else table.index_select(0, positions)
        )
        return encodings.add(words, alpha=sqrt(width))


class UntiedTransformer(Transformer):
    """A transformer with separate source, target and output embeddings, as is usual in fairseq.

    It is only loaded, never trained.
    """

    def __init__(self, recipe: ModelRecipe, source_size: int, target_size: int) -> None:
        super().__init__(recipe, target_size)
        self.source_embedding = nn.Parameter(torch.empty(source_size, recipe.width))
        self.target_embedding = nn.Parameter(torch.empty(target_size, recipe.width))

    def embed_source(self, tokens: Tensor) -> Tensor:
        return F.embedding(tokens, self.source_embedding)

    def embed_target(self, tokens: Tensor) -> Tensor:
        return F.embedding(tokens, self.target_embedding)


def save_checkpoint(model: Transformer, folder: Path) -> None:
    """Write the fp32 weights as one safetensors file, with the architecture as its metadata."""
    # safetensors is imported late, so that the speed benchmark runs on a machine without it.
    from safetensors.torch import save

    weights = {name: weight.to("cpu", copy=True) for name, weight in model.state_dict().items()}
    # There is only one metadata key, because several are written in random order, which would
    # change the file's hash.
    metadata = {"model": json.dumps(asdict(model.recipe))}
    (folder / _CHECKPOINT_FILE).write_bytes(save(weights, metadata))


def load_checkpoint(folder: Path) -> Transformer:
    from safetensors import safe_open

    with safe_open(folder / _CHECKPOINT_FILE, framework="pt") as file:
        recipe = ModelRecipe(**json.loads(file.metadata()["model"]))
        weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    model = Transformer(recipe, len(weights["embedding"]))
    model.load_state_dict(weights)
    return model
