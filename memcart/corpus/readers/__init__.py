"""Readers for the corpus formats, which `formats.py` lists."""
