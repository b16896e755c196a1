"""One module for each format. `formats.py` lists them."""
