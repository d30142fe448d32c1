"""Whether the numbers held, and which rewrite or node broke them."""
