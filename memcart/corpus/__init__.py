"""Private: reading corpora, setting unusable pairs aside and finding twins."""
