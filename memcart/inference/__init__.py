"""Private: inference with one trained model outside a run, on this machine."""
