"""The benchmarks that users run with `memcart bench` (a private package)."""
