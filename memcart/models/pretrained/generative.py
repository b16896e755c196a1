"""Scoring and generating targets with a pretrained encoder-decoder or causal model."""

from dataclasses import dataclass
from inspect import signature
from typing import Any

import pyarrow as pa
import torch
import transformers
from torch import Tensor
from torch.nn import functional as F

from memcart.models.lengths import USUAL_LIMIT, Limit
from memcart.models.pretrained.batching import Ids, map_in_batches, pad_batch
from memcart.models.pretrained.frame import PromptFrame
from memcart.models.pretrained.tokeniser import IDS


@dataclass(frozen=True)
class GenerativeModel:
    """A generative model that implements the `Model` protocol.

    Its scores and outputs cover only the target, never the prompt.
    """

    network: Any
    frame: PromptFrame
    limit: Limit = USUAL_LIMIT
    temperature: float = 0
    """The sampling temperature. At 0, decoding searches instead of sampling."""

    def losses(self, sources: Ids, targets: Ids) -> Tensor:
        """Return the cross-entropy of each target token, concatenated over the pairs."""
        target_ids = torch.tensor(
            [id_ for target in targets for id_ in target], device=self.network.device
        )
        return F.cross_entropy(self.logits(sources, targets), target_ids, reduction="none")

    def logits(self, sources: Ids, targets: Ids) -> Tensor:
        """Return one row of logits for each target token, concatenated over the pairs."""
        prompts = [self.frame.wrap(list(source)) for source in sources]
        device = self.network.device
        if self._is_causal:
            logits = self._causal_logits(prompts, targets)
        else:
            ids, mask = pad_batch(prompts, device)
            shifted = [[*self.frame.opening, *target[:-1]] for target in targets]
            previous = pad_batch(shifted, device)[0]
            logits = self.network(ids, mask, decoder_input_ids=previous, use_cache=False).logits
            logits = _select_logits(logits, [len(self.frame.opening) - 1] * len(targets), targets)
        return logits.float()

    def score(self, pairs: pa.Table) -> pa.Array:
        sources, targets = pairs["source"].to_pylist(), pairs["target"].to_pylist()

        def work(rows: Any) -> list[list[float]]:
            batch_targets = [targets[row] for row in rows]
            log_probs = -self.losses([sources[row] for row in rows], batch_targets).cpu()
            return [scores.tolist() for scores in log_probs.split([*map(len, batch_targets)])]

        per_pair = map_in_batches(self.frame.lengths(sources, targets), work, self.network.device)
        return pa.array(per_pair, pa.list_(pa.float32()))

    def generate(self, pairs: pa.Table, beam: int = 1) -> pa.Table:
        outputs = self.generate_ids(pairs["source"].to_pylist(), beam)
        generated = pa.table({"source": pairs["source"], "target": pa.array(outputs, IDS)})
        return pa.table({"ids": generated["target"], "log_probs": self.score(generated)})

    def generate_ids(self, sources: Ids, beam: int = 1) -> list[list[int]]:
        """Generate the output ids for any number of sources, in batches."""
        lengths = self.frame.lengths(sources, [[0]] * len(sources))
        return map_in_batches(
            [beam * length for length in lengths],
            lambda rows: self.generate_batch([sources[row] for row in rows], beam),
            self.network.device,
        )

    @property
    def _is_causal(self) -> bool:
        return self.frame.base.kind == "causal model"

    def _causal_logits(self, prompts: Ids, targets: Ids) -> Tensor:
        texts = [[*prompt, *target[:-1]] for prompt, target in zip(prompts, targets, strict=True)]
        ids, mask = pad_batch(texts, self.network.device)
        options: dict[str, Any] = {"attention_mask": mask, "use_cache": False}
        if "logits_to_keep" in signature(self.network.forward).parameters:
            options["logits_to_keep"] = ids.shape[1] - min(map(len, prompts)) + 1
        logits = self.network(ids, **options).logits
        skipped = ids.shape[1] - logits.shape[1]
        return _select_logits(logits, [len(prompt) - 1 - skipped for prompt in prompts], targets)

    def generate_batch(self, sources: Ids, beam: int) -> list[list[int]]:
        """Generate the output ids for one batch. Each output ends in `frame.end`.

        This uses plain search or sampling, and ignores the model's generation settings.
        """
        frame, device = self.frame, self.network.device
        prompts = [frame.wrap(list(source)) for source in sources]
        ids, mask = pad_batch(prompts, device, "left" if self._is_causal else "right")
        opening = ids if self._is_causal else pad_batch([frame.opening] * len(ids), device)[0]
        prompt_tokens = frame.whole.prompt_tokens if frame.whole else 0
        lengths = [max(1, len(source) - prompt_tokens) for source in sources]
        limits = [
            max(frame.longest_output, self.limit.factor * length + self.limit.slack)
            for length in lengths
        ]
        # Marian's padding token has an untrained logit, so it is suppressed.
        is_marian = self.network.config.model_type == "marian"
        self.network.generation_config = transformers.GenerationConfig(
            num_beams=beam,
            do_sample=self.temperature > 0,
            max_new_tokens=max(1, min(max(limits), frame.positions - opening.shape[1])),
            eos_token_id=frame.end,
            pad_token_id=frame.end,
            decoder_start_token_id=frame.opening[0] if frame.opening else None,
            suppress_tokens=[self.network.config.pad_token_id] if is_marian else None,
            **({"temperature": self.temperature, "top_k": 0} if self.temperature else {}),
        )
        extra = {} if self._is_causal else {"decoder_input_ids": opening}
        generated = self.network.generate(ids, attention_mask=mask, **extra)[:, opening.shape[1] :]
        outputs = [
            [*output[: n - 1], frame.end]
            for output, n in zip(generated.tolist(), limits, strict=True)
        ]
        outputs = [output[: output.index(frame.end) + 1] for output in outputs]
        # The longest prompt left too little room for these outputs, but their own leave more.
        cut = [
            row
            for row, output in enumerate(outputs)
            if self._is_causal and frame.positions - len(output) < ids.shape[1] > len(prompts[row])
        ]
        redone = iter(self.generate_batch([sources[row] for row in cut], beam) if cut else ())
        return [next(redone) if row in cut else output for row, output in enumerate(outputs)]


def _select_logits(logits: Tensor, starts: list[int], targets: Ids) -> Tensor:
    """Select the logits that predict each target's tokens, from its position in `starts` on."""
    rows = [row for row, target in enumerate(targets) for _ in target]
    places = [
        start + n for start, target in zip(starts, targets, strict=True) for n in range(len(target))
    ]
    return logits[rows, places]
