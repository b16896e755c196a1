"""fairseq's transformer for one sentence at a time, with no packing, fusing or cache."""

from math import sqrt

import torch
import torch.nn.functional as F


def log_probs(weights, recipe, source, target):
    """[target tokens, vocabulary], teacher-forced."""
    width, heads = recipe.width, recipe.heads

    def linear(name, x):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(name, x):
        return F.layer_norm(x, [width], weights[f"{name}.weight"], weights[f"{name}.bias"], 1e-5)

    def embed(ids):
        half = width // 2
        rates = 10_000 ** (-torch.arange(half) / (half - 1))
        angles = (2 + torch.arange(len(ids)))[:, None] * rates
        positions = torch.cat([angles.sin(), angles.cos()], 1)
        return weights["embedding"][ids] * sqrt(width) + positions

    def attend(q, k, v, causal):
        mixed = []
        for q_head, k_head, v_head in zip(*(x.chunk(heads, 1) for x in (q, k, v)), strict=True):
            logits = q_head @ k_head.T / sqrt(width // heads)
            if causal:
                logits = logits + torch.full_like(logits, -torch.inf).triu(1)
            mixed.append(logits.softmax(1) @ v_head)
        return torch.cat(mixed, 1)

    def sublayer(name, x, memory):
        if name.endswith("feed_forward"):
            return linear(f"{name}.2", linear(f"{name}.0", x).relu())
        if name.endswith("cross"):
            qkv = linear(f"{name}.query", x), *linear(f"{name}.key_value", memory).chunk(2, 1)
            return linear(f"{name}.out", attend(*qkv, causal=False))
        qkv = linear(f"{name}.query_key_value", x).chunk(3, 1)
        return linear(f"{name}.out", attend(*qkv, causal=memory is not None))

    def stack(side, layers, kinds, ids, memory=None):
        x = embed(ids)
        for name in (f"{side}.{layer}.{kind}" for layer in range(layers) for kind in kinds):
            if recipe.norm == "pre":
                x = x + sublayer(name, norm(f"{name}_norm", x), memory)
            else:
                x = norm(f"{name}_norm", x + sublayer(name, x, memory))
        return norm(f"{side}_norm", x) if recipe.norm == "pre" else x

    memory = stack("encoder", recipe.encoder_layers, ["attention", "feed_forward"], source)
    kinds = ["attention", "cross", "feed_forward"]
    states = stack("decoder", recipe.decoder_layers, kinds, [2, *target[:-1]], memory)
    return (states @ weights["embedding"].T).log_softmax(1)
