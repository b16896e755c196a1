"""The backends that tokenise, train, score and decode behind one protocol (a private package)."""
