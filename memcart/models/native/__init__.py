"""memcart's native transformer, numerically the same model as fairseq's (a private package)."""
