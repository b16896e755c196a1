"""The functions that `memcart` exports. Each imports its heavy libraries only when called.

A function's signature and the `Args` section of its docstring are the one declaration of its
options. `cli/options.py` builds the command's options and their help from them, so write each
description for both, and put other arguments' names in backticks.
"""
