"""The charts under the graph."""
