"""The matrix product state, and the parts from which to build another sweep over it."""

from jaxtn.mps import algebra
from jaxtn.mps.contraction import absorb, arm_features, environments
from jaxtn.mps.network import MPS

__all__ = ["MPS", "absorb", "algebra", "arm_features", "environments"]
