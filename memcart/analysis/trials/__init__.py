"""Experiments that train models and evaluate them on a test set."""
