"""Private: the benchmarks that users can run, as `memcart bench`."""
