"""Analyses of a finished map, and experiments that use one."""
