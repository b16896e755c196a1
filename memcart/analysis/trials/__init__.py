"""Experiments that train models and judge them on a test set."""
