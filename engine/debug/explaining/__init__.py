"""Where a node came from, and what each step costs in memory."""
