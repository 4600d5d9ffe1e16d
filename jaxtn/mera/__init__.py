"""The multi-scale entanglement renormalization ansatz: a tree with disentanglers between its branches."""

from jaxtn.mera.network import MERA

__all__ = ["MERA"]
