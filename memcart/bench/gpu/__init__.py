"""The tests and benchmarks for a GPU machine, which `python -m memcart.bench.gpu` runs.

They need only torch, NumPy, PyArrow, SentencePiece and safetensors. The exception is `mapping`,
which makes the map from their scores on a machine with all of memcart.
"""
