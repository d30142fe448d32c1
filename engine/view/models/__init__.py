"""The state that all views of a run share. Each model is given the ones that it reads, and signals what changes."""
