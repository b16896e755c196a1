"""Fused CPU kernels for what lies between the matrix multiplies."""
