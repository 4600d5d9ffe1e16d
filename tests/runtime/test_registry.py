import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_same

import jaxtn
from jaxtn.runtime import registry


@jaxtn.register_type("tests.Power")
@dataclasses.dataclass(frozen=True)
class Power:
    exponent: float

    def __call__(self, x):
        return jnp.stack([jnp.ones_like(x), x**self.exponent], -1)


@jaxtn.register_type("tests.Strided")
@dataclasses.dataclass(frozen=True)
class Strided(jaxtn.Layout):
    stride: int = 1

    def get_default_order(self, grid):
        return np.argsort(np.arange(grid[0]) % self.stride, kind="stable")


@jaxtn.register_type("tests.ScaledSquared")
@dataclasses.dataclass(frozen=True)
class ScaledSquared(jaxtn.Squared):
    factor: float = 1.0

    def compute_ideal_scores(self, targets):
        return self.factor * targets


def test_a_registered_feature_map_layout_and_loss_are_saved(tmp_path, monkeypatch):
    x = np.random.default_rng(0).random((40, 4))
    model = jaxtn.init_regressor(x, x[:, 0], features=Power(1.5), layout=Strided(stride=2), loss=ScaledSquared(2.0))
    assert model.embedding.layout.get_site_order((4,)).tolist() == [0, 2, 1, 3]
    jaxtn.save(tmp_path / "model", model)
    assert_same(jaxtn.load(tmp_path / "model"), model)

    monkeypatch.delitem(registry._TYPES_BY_TAG, "tests.Power")
    with pytest.raises(ValueError, match=r"'tests\.Power', which is not registered"):
        jaxtn.load(tmp_path / "model")


def test_an_unregistered_layout_is_refused_with_the_remedy(tmp_path):
    class Unregistered(Strided):
        pass

    with pytest.raises(ValueError, match="register_type"):
        jaxtn.save(tmp_path / "model", jaxtn.init_regressor(np.eye(4), np.arange(4), layout=Unregistered()))


@pytest.mark.parametrize(
    ("tag", "cls", "message"), [("MPS", Power, "belongs to"), ("tests.Plain", object, "dataclass")]
)
def test_an_invalid_registration_is_refused(tag, cls, message):
    with pytest.raises(ValueError, match=message):
        jaxtn.register_type(tag)(cls)
