"""The tree tensor network."""

from jaxtn.ttn.network import TTN

__all__ = ["TTN"]
