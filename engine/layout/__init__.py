"""Moving a graph from one layout to another. Every layout pass, and export, is a policy over this one mechanism."""
