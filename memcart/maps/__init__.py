"""Private: from the scores of many models to a map, its uncertainty and its summary."""

SCORES = "tm", "gs", "cm"
