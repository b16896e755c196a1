"""The mapping between the native engine's weight names and fairseq's."""

from collections.abc import Iterator

from memcart.models.recipe import ModelRecipe

_SELF_ATTENTION = {
    "attention.query_key_value": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "attention.out": ("self_attn.out_proj",),
    "attention_norm": ("self_attn_layer_norm",),
}
_CROSS_ATTENTION = {
    "cross.query": ("encoder_attn.q_proj",),
    "cross.key_value": ("encoder_attn.k_proj", "encoder_attn.v_proj"),
    "cross.out": ("encoder_attn.out_proj",),
    "cross_norm": ("encoder_attn_layer_norm",),
}
_FEED_FORWARD = {
    "feed_forward.0": ("fc1",),
    "feed_forward.2": ("fc2",),
    "feed_forward_norm": ("final_layer_norm",),
}

EMBEDDINGS = {
    "source_embedding": "encoder.embed_tokens.weight",
    "target_embedding": "decoder.embed_tokens.weight",
    "embedding": "decoder.output_projection.weight",
}


def layer_names(model: ModelRecipe) -> dict[str, list[str]]:
    """Map each native weight, except the embeddings, to the fairseq weights that it stacks."""
    return {
        f"{native_name}.{kind}": [f"{name}.{kind}" for name in fairseq_names]
        for native_name, fairseq_names in _modules(model)
        for kind in ("weight", "bias")
    }


def _modules(model: ModelRecipe) -> Iterator[tuple[str, list[str]]]:
    for side, layers, parts in (
        ("encoder", model.encoder_layers, _SELF_ATTENTION | _FEED_FORWARD),
        ("decoder", model.decoder_layers, _SELF_ATTENTION | _CROSS_ATTENTION | _FEED_FORWARD),
    ):
        for layer in range(layers):
            for native_name, fairseq_names in parts.items():
                yield (
                    f"{side}.{layer}.{native_name}",
                    [f"{side}.layers.{layer}.{name}" for name in fairseq_names],
                )
        if model.norm == "pre":
            yield f"{side}_norm", [f"{side}.layer_norm"]
