"""Private: memcart's own transformer, numerically the model that fairseq builds."""
