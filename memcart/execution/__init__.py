"""Private: storage, scheduling and tracking for any (recipe, rows, seed) job."""
