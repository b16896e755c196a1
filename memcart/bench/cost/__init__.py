"""`memcart bench cost`, which compares the CPU time from text to map with that of fairseq."""
