"""The versions of the program and of what it stores."""

__version__ = "0.2.0"

FORMAT_VERSION = 2
"""Written into `run.json`, `summary.json` and `map.parquet`; see docs/run-folder.md."""
