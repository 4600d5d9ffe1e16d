"""The mean of several networks over different site orders."""

from jaxtn.ensemble.network import Ensemble

__all__ = ["Ensemble"]
