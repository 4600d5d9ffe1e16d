"""Projected entangled pair states: a grid of tensors."""

from jaxtn.peps.network import PEPS

__all__ = ["PEPS"]
