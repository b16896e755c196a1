"""The 28 features of a sentence pair, and how they relate to its scores on the map."""
