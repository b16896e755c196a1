"""The studies that `memcart study` runs, one in each subpackage, and the code that they share."""
