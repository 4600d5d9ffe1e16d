"""The model, and the pure functions on it."""
