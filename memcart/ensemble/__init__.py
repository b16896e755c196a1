"""Private: the settings, identity, folder layout and stages of a run."""
