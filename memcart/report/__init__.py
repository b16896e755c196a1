"""Private package that draws the figures and the interactive page."""
