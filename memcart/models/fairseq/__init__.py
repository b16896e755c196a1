"""Unmodified fairseq 0.12.2 as a backend, and the import and export of its checkpoints."""
