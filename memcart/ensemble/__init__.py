"""The stages that lead from a corpus to its map. Start reading at `pipeline.py`."""
