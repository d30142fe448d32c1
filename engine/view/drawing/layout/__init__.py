"""Where boxes stand and edges run. It knows sizes and wiring, and nothing of nodes."""
