"""Further methods, each on the same frame."""
