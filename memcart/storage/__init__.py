"""Private: files on a disk, a shared mount or an object store."""
