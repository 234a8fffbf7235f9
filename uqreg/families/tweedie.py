"""The Tweedie family: a Poisson number of gamma amounts, added up."""

from dataclasses import dataclass
from typing import final

import numpy as np
import scipy.special

from uqreg.arrays import AnyArray, Array, log_sum_exp, namespaces
from uqreg.families.base import NON_NEGATIVE, Aux, Family, Parameter, location_and_spread


def _series_terms(peak: AnyArray, spread: AnyArray, count: int) -> tuple[AnyArray, AnyArray]:
    """Pick the numbers of amounts that carry a bell-shaped series, and the step between them.

    A wide bell is summed in strides, which is the trapezoid rule and as accurate.
    """
    xp, _ = namespaces(peak)
    stride = xp.maximum(1.0, xp.floor(spread * 18 / count))[..., None]
    first = xp.maximum(1.0, xp.round(peak)[..., None] - stride * (count // 2 - 1))
    return first + stride * np.arange(count), stride


@final
@dataclass(frozen=True)
class Tweedie(Family):
    """Zero or a positive amount, with variance ``phi * mean ** power`` for a power in (1, 2)."""

    name = "tweedie"
    links = ("log",)
    support = NON_NEGATIVE

    def parameters(self, y: Array, weights: Array) -> dict[str, Parameter]:
        mean, sd = location_and_spread(y, weights)
        phi = sd**2 / (mean or 1.0) ** 1.5
        return {
            "phi": Parameter(phi, f"lognormal({float(np.log(phi)):.6g}, 4)"),
            # Near 1 the density turns into spikes on a lattice.
            "power": Parameter(1.5, "flat", 1.05, 1.95),
        }

    def _parts(self, eta: AnyArray, aux: Aux) -> tuple[AnyArray, AnyArray, AnyArray]:
        """Return the Poisson rate, and the shape and scale of each amount."""
        xp, _ = namespaces(eta)
        phi, power = aux["phi"], xp.asarray(aux["power"])
        rate = xp.exp((2 - power) * eta) / (phi * (2 - power))
        return rate, (2 - power) / (power - 1), phi * (power - 1) * xp.exp((power - 1) * eta)

    def log_prob(self, y: AnyArray, eta: AnyArray, aux: Aux) -> AnyArray:
        # The series of Dunn and Smyth (2005), which does not depend on the mean.
        xp, special = namespaces(eta)
        rate, shape, scale = self._parts(eta, aux)
        log_y = xp.log(xp.where(y > 0, y, 1.0))
        peak, _, peak_scale = self._parts(log_y, aux)
        count, stride = _series_terms(peak, xp.sqrt(peak / (1 + shape)), 24)
        per_amount = xp.log(peak) + shape * (log_y - xp.log(peak_scale))
        terms = count * per_amount[..., None] + xp.log(stride)
        terms = terms - special.gammaln(count + 1) - special.gammaln(count * shape[..., None])
        return xp.where(y > 0, log_sum_exp(terms) - log_y, 0.0) - y / scale - rate

    def cdf(self, y: Array, eta: Array, aux: Aux) -> Array:
        rate, shape, scale = self._parts(eta, aux)
        terms = int(min(64, rate.max(initial=0) + 8 * np.sqrt(rate.max(initial=0)) + 8))
        count, _ = _series_terms(rate, np.sqrt(rate), terms)
        log_chance = count * np.log(rate)[..., None] - scipy.special.gammaln(count + 1)
        chance = scipy.special.softmax(log_chance, axis=-1)
        shapes, sizes = np.broadcast_arrays(count * shape[..., None], (y / scale)[..., None])
        below, likely = np.zeros(shapes.shape), np.broadcast_to(chance > 1e-12, shapes.shape)
        below[likely] = scipy.special.gammainc(shapes[likely], sizes[likely])
        return np.exp(-rate) - np.expm1(-rate) * (chance * below).sum(axis=-1)

    def var(self, eta: Array, aux: Aux) -> Array:
        return aux["phi"] * np.exp(aux["power"] * eta)

    def sample(self, rng: np.random.Generator, eta: Array, aux: Aux) -> AnyArray:
        rate, shape, scale = self._parts(eta, aux)
        return rng.gamma(rng.poisson(np.minimum(rate, 1e18)) * shape, scale)
