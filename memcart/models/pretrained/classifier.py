"""Classification of texts or their words by an encoder or a causal model with new heads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from memcart.errors import InputError
from memcart.models.pretrained.batching import Ids, map_in_batches, pad_batch
from memcart.models.pretrained.frame import PromptFrame
from memcart.models.pretrained.hub import ModelSource
from memcart.models.pretrained.tokeniser import IDS

MAIN = "main"
"""The name of the default head."""


class Input(NamedTuple):
    """The token ids of one text, and the positions in it to classify."""

    ids: Sequence[int]
    places: Sequence[int]
    """The positions of the tokens that represent the items to label."""

    @classmethod
    def whole(cls, ids: Sequence[int], base: ModelSource) -> Self:
        """Create the input for labelling a whole text.

        An encoder uses its first token. A causal model uses its last token, the only one that has
        seen the whole text.
        """
        return cls(ids, [len(ids) - 1 if base.kind == "causal model" else 0])


class Classifier(nn.Module):
    """A pretrained model with one or more new linear classification heads."""

    def __init__(self, base: ModelSource, heads: Mapping[str, int]) -> None:
        """Load `base`, and add a head for each name and number of outputs in `heads`."""
        super().__init__()
        self.base, self.body, self.dropout = base, base.body(), nn.Dropout(0.1)
        with torch.no_grad():  # Not every model's output is as wide as its layers.
            width = self.body(torch.ones(1, 1, dtype=torch.long)).last_hidden_state.shape[-1]
        self.heads = nn.ModuleDict({name: nn.Linear(width, size) for name, size in heads.items()})
        for head in self.heads.values():
            # The initial weights are small, since GPT-2's outputs reach the hundreds.
            for parameter in head.parameters():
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
        raise InputError(
            f"The layers of {self.base.name} share their weights or are not stored in a list."
        )

    def forward(self, inputs: Sequence[Input], head: str = MAIN) -> Tensor:
        """Return one row of logits for each position to classify, in the order of `inputs`."""
        return self.on_top(self.vectors(inputs), head)

    def on_top(self, vectors: Tensor, head: str = MAIN) -> Tensor:
        """Apply dropout and the named head to `vectors`."""
        return torch.as_tensor(self.heads[head](self.dropout(vectors)))

    def vectors(self, inputs: Sequence[Input], of_each_layer: bool = False) -> Tensor:
        """Return the last hidden state at each position to classify, as (places, width).

        With `of_each_layer`, return (places, 1 + layers, width), with the embeddings first.
        """
        ids, mask = pad_batch([example.ids for example in inputs], self.device)
        outputs = self.body(ids, attention_mask=mask, output_hidden_states=of_each_layer)
        rows = [row for row, example in enumerate(inputs) for _ in example.places]
        places = [place for example in inputs for place in example.places]
        if of_each_layer:
            return torch.stack([states[rows, places] for states in outputs.hidden_states], 1)
        return torch.as_tensor(outputs.last_hidden_state[rows, places])

    def all_vectors(self, inputs: Sequence[Input], of_each_layer: bool = False) -> Tensor:
        """Compute `vectors` in batches for any number of inputs, without dropout or gradients."""

        def work(rows: Any) -> Sequence[Tensor]:
            batch = [inputs[row] for row in rows]
            vectors = self.vectors(batch, of_each_layer).split(
                [len(example.places) for example in batch]
            )
            return list(vectors)

        self.eval()
        return torch.cat(
            map_in_batches([len(example.ids) for example in inputs], work, self.device)
        )

    @torch.no_grad()
    def predict(self, inputs: Sequence[Input]) -> Tensor:
        """Return the main head's log-probabilities, on the CPU."""
        return self.on_top(self.all_vectors(inputs)).log_softmax(-1).cpu()


@dataclass(frozen=True)
class ClassifierModel:
    """A classifier that implements the `Model` protocol. Each target is one token, its label."""

    network: Classifier
    frame: PromptFrame

    def losses(self, sources: Ids, targets: Ids) -> Tensor:
        """Return the cross-entropy of each example."""
        labels = torch.tensor([target[0] for target in targets], device=self.network.device)
        return F.cross_entropy(
            self.network(self._inputs(sources)).float(), labels, reduction="none"
        )

    def score(self, pairs: pa.Table) -> pa.Array:
        labels = torch.tensor(pairs["target"].to_pylist())
        return pa.array(
            self.predict(pairs["source"].to_pylist()).gather(1, labels).tolist(),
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
        """Return the log-probabilities of the labels, after checking that the sources fit."""
        self.frame.lengths(sources, sources)
        return self.network.predict(self._inputs(sources))

    def _inputs(self, sources: Ids) -> list[Input]:
        return [Input.whole(self.frame.wrap(list(source)), self.frame.base) for source in sources]
