"""Access to the internals of a pretrained encoder-decoder."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from memcart.errors import require
from memcart.models.internals import Edit, Ids, Internals, SourceSpan
from memcart.models.pretrained.batching import pad_batch
from memcart.models.pretrained.generative import GenerativeModel

_FAMILIES = "bart", "m2m_100", "marian", "mbart", "mt5", "t5", "umt5"
"""The supported model types. Others use block attention or a different layout of states."""


class PretrainedInternals(Internals):
    def __init__(self, model: GenerativeModel) -> None:
        network, frame = model.network, model.frame
        require(
            (family := network.config.model_type) in _FAMILIES,
            f"{frame.base.name} is a {family} model. memcart can inspect only these "
            f"encoder-decoders: {', '.join(_FAMILIES)}.",
        )
        self._model, self._frame, self._encoder = model, frame, network.get_encoder()
        for part in network, self._encoder, network.get_decoder():
            part.set_attn_implementation("eager")  # Fused kernels return no weights.
        (self.layers,) = (
            child for child in self._encoder.children() if isinstance(child, nn.ModuleList)
        )
        self.device, self.max_positions = network.device, frame.positions
        self.width = network.config.d_model

    def locate_source(self, source: Sequence[int]) -> SourceSpan:
        start, read = len(self._frame.before), self._frame.wrap(list(source))
        return SourceSpan(start, read.index(self._frame.end, start), len(read))

    def self_attention(self, sources: Ids, edit: Edit, hidden: Sequence[int] = ()) -> Tensor:
        ids, mask = self._batch(sources)
        mask[list(range(len(hidden))), list(hidden)] = 0
        with self._editing(edit):
            outputs = self._encoder(ids, attention_mask=mask, output_attentions=True)
        return torch.stack([layer.mean(1) for layer in outputs.attentions], 1)

    def cross_attention(self, sources: Ids, targets: Ids, edit: Edit) -> Tensor:
        opening = self._frame.opening
        previous = pad_batch([[*opening, *target[:-1]] for target in targets], self.device)[0]
        ids, mask = self._batch(sources)
        with self._editing(edit):
            outputs = self._model.network.get_decoder()(
                previous,
                encoder_hidden_states=self._encoder(ids, attention_mask=mask).last_hidden_state,
                encoder_attention_mask=mask,
                use_cache=False,
                output_attentions=True,
            )
        weights = torch.stack([layer.mean(1) for layer in outputs.cross_attentions], 1)
        return weights[:, :, len(opening) - 1 :]

    def translate(self, sources: Ids, beam: int, edit: Edit) -> list[list[int]]:
        with self._editing(edit):
            return self._model.generate_batch(sources, beam)

    def _batch(self, sources: Ids) -> tuple[Tensor, Tensor]:
        return pad_batch([self._frame.wrap(list(source)) for source in sources], self.device)
