"""The interactive page `map.html`, a single file with the maps and the script that shows them."""
