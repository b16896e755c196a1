"""Working with a finished map."""
