"""Maps between the real line, where fits move, and a parameter's range."""

import numpy as np

from uqreg.arrays import AnyArray, namespaces
from uqreg.families.links import softplus


def to_range(free: AnyArray, lower: AnyArray, upper: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Map into a range whose ends may be infinite; also return the log slope of the map."""
    xp, special = namespaces(free)
    has_lower, has_upper = xp.isfinite(lower), xp.isfinite(upper)
    both, either = has_lower & has_upper, has_lower | has_upper
    width = xp.where(both, upper - lower, 1.0)
    tame = xp.where(either, free, 0.0)  # an overflow would reach the gradient even if unused
    distance = xp.where(both, width * special.expit(tame), xp.exp(tame))
    value = xp.where(has_lower, lower + distance, xp.where(has_upper, upper - distance, free))
    return value, tame + xp.where(both, xp.log(width) - 2 * softplus(tame), 0.0)


@np.errstate(all="ignore")
def from_range(value: AnyArray, lower: AnyArray, upper: AnyArray) -> AnyArray:
    """Invert `to_range`."""
    xp, _ = namespaces(value)
    has_lower, has_upper = xp.isfinite(lower), xp.isfinite(upper)
    above = xp.log(xp.where(has_lower, value - lower, 1.0))
    below = xp.log(xp.where(has_upper, upper - value, 1.0))
    return xp.where(has_lower, above - below, xp.where(has_upper, below, value))


def shifted(value: AnyArray, shift: AnyArray, lower: AnyArray, upper: AnyArray) -> AnyArray:
    """Move a value along the real line behind its range: a factor, or an odds ratio."""
    xp, _ = namespaces(shift)
    free = from_range(xp.asarray(value), lower, upper) + xp.clip(shift, -12.0, 12.0)
    return to_range(free, lower, upper)[0]
