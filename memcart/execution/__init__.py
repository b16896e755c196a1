"""Private: storage, scheduling and tracking for jobs that train or score one model."""
