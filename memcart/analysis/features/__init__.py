"""The 28 features of a pair, and how they relate to its place on the map."""
