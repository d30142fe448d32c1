"""The values of weights and activations: computing them, summing them up, and comparing them."""
