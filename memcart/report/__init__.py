"""Private: pictures of a map."""
