"""`memcart bench cost`: the CPU seconds from text to map, against stock fairseq's."""
