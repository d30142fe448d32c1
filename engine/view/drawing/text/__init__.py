"""A step as IR text: its two sides paired line by line, and then laid out in coloured rows."""
