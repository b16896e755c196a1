"""Fine-tuning a pretrained model through transformers."""

from importlib.util import find_spec

from memcart.errors import require


def require_extra() -> None:
    require(
        all(map(find_spec, ("transformers", "peft"))),
        "Pretrained models need an extra: pip install 'memcart[hf]'",
    )
