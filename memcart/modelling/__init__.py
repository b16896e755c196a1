"""The jobs that train a model and apply it, and the datasets that they read."""
