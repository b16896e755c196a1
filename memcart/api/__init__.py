"""The functions that `memcart` exports. Each imports its heavy libraries only when called."""
