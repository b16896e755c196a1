"""Private: the backends that tokenise, train, score and decode, behind one protocol."""
