"""Stock fairseq 0.12.2 as a backend, and checkpoints to and from it."""
