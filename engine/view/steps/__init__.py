"""A run as it is looked at: the state at each step, and nodes followed from one step to another."""
