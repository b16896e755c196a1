"""Readers for the corpus formats, one module for each. `formats.py` lists them."""
