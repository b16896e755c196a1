"""Fused CPU kernels for the operations between the matrix multiplications."""
