"""Exact explanations of a model. `jaxtn.analysis` exports them."""
