"""The runner that executes jobs on Ray. No other package imports Ray."""
