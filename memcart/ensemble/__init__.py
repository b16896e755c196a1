"""Private: the settings, identity, folder and stages of a run."""
