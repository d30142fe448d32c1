"""What can be said of a module without running it: order, dominators, liveness, memory and cost."""
