"""An encoder or a causal model with new heads, which labels whole texts or their words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from memcart.errors import InputError
from memcart.models.pretrained.batching import Ids, each_by_length, padded
from memcart.models.pretrained.frame import Frame
from memcart.models.pretrained.hub import Base
from memcart.models.pretrained.tokeniser import IDS

MAIN = "main"


class Input(NamedTuple):
    ids: Sequence[int]
    places: Sequence[int]
    """Of the tokens that stand for what is labelled."""

    @classmethod
    def whole(cls, ids: Sequence[int], base: Base) -> Self:
        """Only a causal model's last token has seen all of the text."""
        return cls(ids, [len(ids) - 1 if base.kind == "causal model" else 0])


class Classifier(nn.Module):
    def __init__(self, base: Base, heads: Mapping[str, int]) -> None:
        """`heads` gives the outputs of each, by name."""
        super().__init__()
        self.base, self.body, self.dropout = base, base.body(), nn.Dropout(0.1)
        with torch.no_grad():  # Not every model's output is as wide as its layers.
            width = self.body(torch.ones(1, 1, dtype=torch.long)).last_hidden_state.shape[-1]
        self.heads = nn.ModuleDict({name: nn.Linear(width, size) for name, size in heads.items()})
        for head in self.heads.values():
            for parameter in head.parameters():  # Small, as GPT-2's outputs reach hundreds.
                nn.init.normal_(parameter, std=0.002)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def layers(self) -> nn.ModuleList:
        depth = self.body.config.num_hidden_layers
        for module in self.body.modules():
            if isinstance(module, nn.ModuleList) and len(module) == depth:
                return module
        raise InputError(f"The layers of {self.base.name} share their weights, or are in no list.")

    def forward(self, inputs: Sequence[Input], head: str = MAIN) -> Tensor:
        """A row for each place, one input after another."""
        return self.on_top(self.vectors(inputs), head)

    def on_top(self, vectors: Tensor, head: str = MAIN) -> Tensor:
        return torch.as_tensor(self.heads[head](self.dropout(vectors)))

    def vectors(self, inputs: Sequence[Input], of_each_layer: bool = False) -> Tensor:
        """(places, width); or (places, 1 + layers, width), with the embeddings first."""
        ids, mask = padded([own.ids for own in inputs], self.device)
        found = self.body(ids, attention_mask=mask, output_hidden_states=of_each_layer)
        rows = [row for row, own in enumerate(inputs) for _ in own.places]
        places = [place for own in inputs for place in own.places]
        if of_each_layer:
            return torch.stack([states[rows, places] for states in found.hidden_states], 1)
        return torch.as_tensor(found.last_hidden_state[rows, places])

    def all_vectors(self, inputs: Sequence[Input], of_each_layer: bool = False) -> Tensor:
        """As `vectors`, for any number of inputs, without dropout or gradients."""

        def work(rows: Any) -> Sequence[Tensor]:
            some = [inputs[row] for row in rows]
            found = self.vectors(some, of_each_layer).split([len(own.places) for own in some])
            return list(found)

        self.eval()
        return torch.cat(each_by_length([len(own.ids) for own in inputs], work, self.device))

    @torch.no_grad()
    def predict(self, inputs: Sequence[Input]) -> Tensor:
        """Log-probabilities, on the CPU."""
        return self.on_top(self.all_vectors(inputs)).log_softmax(-1).cpu()


@dataclass(frozen=True)
class Labeller:
    """A classifier behind the protocol: a target is one token, its label."""

    network: Classifier
    frame: Frame

    def losses(self, sources: Ids, targets: Ids) -> Tensor:
        wanted = torch.tensor([own[0] for own in targets], device=self.network.device)
        return F.cross_entropy(
            self.network(self._inputs(sources)).float(), wanted, reduction="none"
        )

    def score(self, pairs: pa.Table) -> pa.Array:
        wanted = torch.tensor(pairs["target"].to_pylist())
        return pa.array(
            self.predict(pairs["source"].to_pylist()).gather(1, wanted).tolist(),
            pa.list_(pa.float32()),
        )

    def generate(self, pairs: pa.Table, beam: int = 1) -> pa.Table:
        log_probs, labels = self.predict(pairs["source"].to_pylist()).max(-1, keepdim=True)
        return pa.table(
            {
                "ids": pa.array(labels.tolist(), IDS),
                "log_probs": pa.array(log_probs.tolist(), pa.list_(pa.float32())),
            }
        )

    def predict(self, sources: Ids) -> Tensor:
        self.frame.lengths(sources, sources)
        return self.network.predict(self._inputs(sources))

    def _inputs(self, sources: Ids) -> list[Input]:
        return [Input.whole(self.frame.around(list(own)), self.frame.base) for own in sources]
