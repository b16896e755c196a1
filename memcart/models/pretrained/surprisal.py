"""The surprisal in nats of each token of a sentence, under a causal or a masked model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import torch
from torch.nn import functional as F

from memcart.errors import require
from memcart.models.pretrained.batching import Ids, map_in_batches, pad_batch
from memcart.models.pretrained.frame import PromptFrame, build_plain_frame
from memcart.models.pretrained.generative import GenerativeModel
from memcart.models.pretrained.hub import ModelSource
from memcart.models.pretrained.tokeniser import bare_ids


def surprisals(
    base: ModelSource, sentences: Sequence[str], device: torch.device
) -> list[list[float]]:
    """Return the surprisal of each token of each sentence.

    The model reads its special tokens, but they are not scored. A causal model always gets a start
    token.
    """
    tokenizer = base.tokenizer()
    frame, ids = build_plain_frame(base, tokenizer), bare_ids(tokenizer, sentences)
    network = base.generator().to(device).eval()
    if base.kind == "encoder":
        require(tokenizer.mask_token_id is not None, f"{base.name} has no mask token.")
        return _score_masked(network, frame, ids, tokenizer.mask_token_id)
    # A chat model's BOS token opens a turn.
    is_start_plain = tokenizer.bos_token and not tokenizer.chat_template
    start = tokenizer.bos_token_id if is_start_plain else frame.end
    model = GenerativeModel(network, replace(frame, before=frame.before or [start]))
    scores = model.score(pa.table({"source": [[frame.end]] * len(ids), "target": ids}))
    return [[-value for value in log_probs] for log_probs in scores.to_pylist()]


def _score_masked(network: Any, frame: PromptFrame, sentences: Ids, mask: int) -> list[list[float]]:
    """Return each token's surprisal under a masked model, masking one token at a time."""
    texts = [frame.wrap([*sentence, frame.end]) for sentence in sentences]
    frame.lengths([[*sentence, frame.end] for sentence in sentences], [[0]] * len(sentences))
    gaps = [
        (text, len(frame.before) + place)
        for text, sentence in zip(texts, sentences, strict=True)
        for place in range(len(sentence))
    ]

    def work(rows: Any) -> list[float]:
        ids, attended = pad_batch([gaps[row][0] for row in rows], network.device)
        hidden = list(range(len(rows))), [gaps[row][1] for row in rows]
        original_ids = ids[hidden]
        ids[hidden] = mask
        logits = network(ids, attention_mask=attended).logits[hidden]
        return F.cross_entropy(logits.float(), original_ids, reduction="none").tolist()

    losses = iter(map_in_batches([len(text) for text, _ in gaps], work, network.device))
    return [[next(losses) for _ in sentence] for sentence in sentences]
