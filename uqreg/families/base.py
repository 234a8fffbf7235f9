"""What every family of noise distributions provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from uqreg.arrays import TINY, UNDERFLOW, AnyArray, Array, mean_and_sd, namespaces
from uqreg.errors import UqregError
from uqreg.families.links import LINKS, Link
from uqreg.families.support import Support

type Aux = Mapping[str, AnyArray]  # a family's own parameters, such as sigma, by name


class Parameter(NamedTuple):
    """A family's own parameter: where a fit starts, its default prior and its range."""

    start: float
    prior: str
    lower: float = 0.0
    upper: float = np.inf


class Scale(NamedTuple):
    """Where the linear predictor lies and how far it plausibly varies, from the response."""

    center: float
    unit: float


@dataclass(frozen=True)
class Family(ABC):
    """A distribution of the response, given a linear predictor ``eta`` and parameters ``aux``.

    Arguments broadcast against each other. `log_prob` takes NumPy or JAX arrays, so that
    fitting and predicting share one statement of the likelihood; the rest is NumPy only.
    """

    link_name: str

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]  # the first is the default

    @property
    @abstractmethod
    def support(self) -> Support:
        """The values that the response can take."""

    @abstractmethod
    def log_prob(self, y: AnyArray, eta: AnyArray, aux: Aux) -> AnyArray:
        """Compute the log density, or log mass, of values inside the support."""

    @abstractmethod
    def tail(self, y: Array, eta: Array, aux: Aux, *, upper: bool) -> Array:
        """Compute the probability of at most `y`, or of more, for values inside the support.

        Neither is one minus the other, so that a small one keeps its digits.
        """

    @abstractmethod
    def var(self, eta: Array, aux: Aux) -> Array:
        """Compute the variance of the response."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, eta: Array, aux: Aux) -> AnyArray:
        """Draw one response for each element of `eta`."""

    @property
    def link(self) -> Link:
        """The link function."""
        return LINKS[self.link_name]

    def mean(self, eta: Array, aux: Aux) -> Array:
        """Compute the mean of the response."""
        return self.link.mean(eta)

    @property
    def mean_is_link(self) -> bool:
        """Whether the link alone gives the mean, whatever the family's parameters are."""
        return type(self).mean is Family.mean

    def parameters(self, y: Array, weights: Array) -> dict[str, Parameter]:
        """Describe the family's own parameters, scaled to a response; the dispersion first."""
        return {}

    def adapted_to(self, y: Array) -> Self:
        """Return the family with whatever it must learn from the response before a fit."""
        return self

    def smooth_log_tail(self, y: AnyArray, eta: AnyArray, aux: Aux, *, upper: bool) -> AnyArray:
        """Compute `log_tail` so that JAX can differentiate it twice, as censored rows need.

        A continuous family overrides this, unless its `log_tail` already takes JAX arrays.
        """
        return self.log_tail(y, eta, aux, upper=upper)

    @np.errstate(all="ignore")
    def log_tail(self, y: AnyArray, eta: AnyArray, aux: Aux, *, upper: bool) -> AnyArray:
        """Compute the logarithm of `tail`, also where that underflows.

        So far out, the density falls almost geometrically, which gives the tail to three digits.
        """
        tail, outwards = self.tail(y, eta, aux, upper=upper), 1 if upper else -1
        if (tail > UNDERFLOW).all():
            return np.log(tail)
        if self.support.discrete:
            first, second = (self._log_mass(y + upper + k * outwards, eta, aux) for k in (0, 1))
            far = first - np.log(-np.expm1(np.fmin(second - first, -TINY)))
        else:
            axis, step = self.support.axis, 1e-7
            points = y, axis.value(axis.position(y) - outwards * step)
            edge, inner = (self.log_prob(at, eta, aux) + np.log(axis.slope(at)) for at in points)
            far = edge - np.log((inner - edge) / step)
        return np.where(tail > UNDERFLOW, np.log(tail), np.where(np.isnan(far), -np.inf, far))

    def _log_mass(self, y: Array, eta: Array, aux: Aux) -> Array:
        return np.where(self.support.holds(y), self.log_prob(y, eta, aux), -np.inf)

    def scale(self, y: Array, weights: Array) -> Scale:
        """Locate the linear predictor, for starting values and default priors."""
        mean, sd = location_and_spread(y, weights)
        if self.link_name == "identity":
            return Scale(mean, sd)
        # Half an event keeps the centre finite when the response never leaves its bound.
        margin = 0.5 / (weights.sum() + 1)
        if self.link.log_complement is not None:
            return Scale(float(self.link.forward(np.clip(mean, margin, 1 - margin))), 1.0)
        mean = mean if mean > 0 else margin * sd
        units = {"log": 1.0, "inverse": max(sd, mean) / mean**2, "softplus": max(sd, 1.0)}
        return Scale(float(self.link.forward(np.float64(mean))), units[self.link_name])

    def expose(self, eta: AnyArray, aux: Aux, exposure: AnyArray) -> tuple[AnyArray, Aux]:
        """Make the mean proportional to an exposure."""
        if self.link_name != "log":
            raise UqregError(
                f"exposure needs the log link; {self.name} has the {self.link_name} link here."
            )
        return eta + namespaces(eta)[0].log(exposure), aux

    def averaged(self, eta: AnyArray, variance: AnyArray) -> AnyArray:
        """Find the predictor of the mean that results if `eta` has a normal error."""
        if self.link_name == "log":
            return eta + variance / 2
        return eta / (1 + self.link.attenuation * variance) ** 0.5

    def clip(self, eta: Array) -> Array:
        """Keep the predictor of a far-out row where the distribution is defined and finite."""
        if self.link_name == "log":
            return np.clip(eta, -150.0, 150.0)
        if self.link_name == "inverse" or (
            self.link_name == "identity" and self.support.lower == 0
        ):
            return np.maximum(eta, 1e-30)
        return eta


def location_and_spread(y: Array, weights: Array) -> tuple[float, float]:
    """Return the mean and standard deviation, with a usable spread for a constant response."""
    mean, sd = mean_and_sd(y, weights)
    return float(mean), float(sd) or abs(float(mean)) or 1.0
