"""What differs between two modules: diffs, summaries, and node matching where no lineage was recorded."""
