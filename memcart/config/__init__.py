"""The settings of commands, from what the user gave to validated values."""
