"""Private package for file storage on a disk, a shared mount or an object store."""
