"""The debugger: runs, diffs, verdicts, culprits, near misses and saved runs."""
