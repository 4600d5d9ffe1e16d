"""Density estimation with a Born machine."""
