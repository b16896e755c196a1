"""`map.html`: one file that holds the maps, and the script that shows them."""
