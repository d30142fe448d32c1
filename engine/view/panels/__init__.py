"""What the panels around the graph say."""
