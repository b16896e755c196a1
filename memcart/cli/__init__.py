"""Private: the arguments and printing of the commands."""
