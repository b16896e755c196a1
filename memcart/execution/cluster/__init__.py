"""Private: the one place that talks to Ray."""
