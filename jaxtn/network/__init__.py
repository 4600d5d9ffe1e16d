"""The interfaces of a tensor network, and the parts that networks share.

A new network subclasses `Network`. The other interfaces are optional:

- `SupportsKFAC`: Kronecker factors, which precondition gradient steps better than the default.
- `SupportsTwoSiteSweep`: a sweep that adapts the bonds.
- `SupportsBornQueries`: exact marginals and samples.
- `SupportsSharedFeatures`: the features that the outputs share.
- `LoopFreeNetwork`: a `Network` with all four, as density estimation and transfer learning require.
"""

from jaxtn.network.base import UNFITTED, InitializationData, LoopFreeNetwork, Network
from jaxtn.network.born_queries import SiteSampler, SupportsBornQueries
from jaxtn.network.kronecker import SupportsKFAC
from jaxtn.network.shared_features import SupportsSharedFeatures
from jaxtn.network.two_site import SupportsTwoSiteSweep
from jaxtn.optimization.kfac import KroneckerFactors
from jaxtn.optimization.trainable import Contractible, Linearization

__all__ = [
    "UNFITTED",
    "Contractible",
    "InitializationData",
    "KroneckerFactors",
    "Linearization",
    "LoopFreeNetwork",
    "Network",
    "SiteSampler",
    "SupportsBornQueries",
    "SupportsKFAC",
    "SupportsSharedFeatures",
    "SupportsTwoSiteSweep",
]
