"""The proxy, which predicts a map from features and training signals, without an ensemble."""
