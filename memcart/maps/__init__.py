"""Private package that turns many models' scores into a map, its uncertainty and its summary."""

SCORES = "tm", "gs", "cm"
