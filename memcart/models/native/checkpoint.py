"""The former location of `load_checkpoint`. Delete this file once the studies do not import it."""

from memcart.models.native.transformer import load_checkpoint

__all__ = ["load_checkpoint"]
