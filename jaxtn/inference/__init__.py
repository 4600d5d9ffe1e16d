"""Predictions and queries in the user's terms."""
