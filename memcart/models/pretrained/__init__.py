"""Fine-tuning pretrained models with the transformers library."""

from importlib.util import find_spec

from memcart.errors import require


def require_extra() -> None:
    """Raise an input error unless the packages of the `hf` extra are installed."""
    require(
        all(map(find_spec, ("transformers", "peft"))),
        "Pretrained models need the hf extra. Install it with: pip install 'memcart[hf]'",
    )
