"""Predicting a map from features and signals, without an ensemble."""
