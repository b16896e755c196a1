"""Private: using one trained model outside a run, on this machine."""
