"""Feature maps, scalings, and the fitted embeddings that combine them."""
