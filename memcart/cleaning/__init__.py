"""Private package that estimates how likely each pair of a corpus is to be bad, and why."""
