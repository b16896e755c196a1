"""Measurements at scale. docs/measurements.md has their commands and results."""
