"""Private package that reads corpora, sets unusable pairs aside and finds twins."""
