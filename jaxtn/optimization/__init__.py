"""Losses, solvers, the bond update and the gradient step. They know no particular network."""
