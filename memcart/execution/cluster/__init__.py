"""Private: the only package that calls Ray."""
