"""Priors, written as strings such as ``"normal(0, 10)"``."""

import re
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final, NamedTuple

import numpy as np
import scipy  # loads scipy.stats on first use, which takes half a second

from uqreg.arrays import TINY, AnyArray, Array
from uqreg.errors import UqregError, check_choice, unknown
from uqreg.families import Parameter

if TYPE_CHECKING:
    from numpyro.distributions import Distribution


class _Kind(NamedTuple):
    arguments: tuple[str, ...]
    numpyro: str  # the class's name
    expand: Callable[..., tuple[Any, ...]]  # from our arguments to those of both libraries
    scipy: Callable[..., Any]  # the log density, from the value and the arguments
    lower: float = -np.inf
    upper: float = np.inf


def _same(*arguments: Any) -> tuple[Any, ...]:
    return arguments


def _at_zero(*arguments: Any) -> tuple[Any, ...]:
    """Put a centre of zero before the scale."""
    return *arguments[:-1], 0.0, arguments[-1]


def _law(name: str, arguments: Callable[..., tuple[Any, ...]] = _same) -> Callable[..., Any]:
    """Make a log density from one of SciPy's, given how to put our arguments in its order."""
    return lambda x, *ours: getattr(scipy.stats, name).logpdf(x, *arguments(*ours))


# A half distribution is the whole one on a range that starts at zero.
_KINDS = {
    "normal": _Kind(("mean", "sd"), "Normal", _same, _law("norm")),
    "student_t": _Kind(("df", "center", "scale"), "StudentT", _same, _law("t")),
    "cauchy": _Kind(("center", "scale"), "Cauchy", _same, _law("cauchy")),
    "laplace": _Kind(("center", "scale"), "Laplace", _same, _law("laplace")),
    "half_normal": _Kind(("scale",), "Normal", _at_zero, _law("norm"), 0.0),
    "half_cauchy": _Kind(("scale",), "Cauchy", _at_zero, _law("cauchy"), 0.0),
    "half_student_t": _Kind(("df", "scale"), "StudentT", _at_zero, _law("t"), 0.0),
    "exponential": _Kind(("rate",), "Exponential", _same, _law("expon", lambda r: (0, 1 / r)), 0.0),
    "gamma": _Kind(
        ("shape", "rate"), "Gamma", _same, _law("gamma", lambda k, r: (k, 0, 1 / r)), 0.0
    ),
    "inverse_gamma": _Kind(
        ("shape", "scale"),
        "InverseGamma",
        _same,
        _law("invgamma", lambda k, s: (k, 0, s)),
        0.0,
    ),
    "lognormal": _Kind(
        ("mean", "sd"),
        "LogNormal",
        _same,
        _law("lognorm", lambda m, s: (s, 0, np.exp(m))),
        0.0,
    ),
    "beta": _Kind(("a", "b"), "Beta", _same, _law("beta"), 0.0, 1.0),
}
FLAT = ("flat", "uniform")
SPARSE: Final = ("horseshoe", "lasso")
_OTHER_ARGUMENTS = {
    "flat": (),
    "uniform": ("lower", "upper"),
    "fixed": ("value",),
    "lkj": ("concentration",),
    "horseshoe": ("expected_nonzero",),
}
_MEANINGS = {
    "flat": "every value is equally plausible",
    "lkj": "correlations near -1 or 1 are doubted, the more so the larger the number",
    "horseshoe": "most such slopes are near zero, and a few may be large",
    "lasso": "slopes shrink towards zero by an amount learned from the data",
}
_ANY_SIGN = ("mean", "center", "lower", "upper", "value")


@dataclass(frozen=True)
class Prior:
    """A kind of distribution and its arguments."""

    kind: str
    arguments: tuple[float, ...] = ()

    @classmethod
    def parse(cls, text: object) -> Prior:
        """Read a prior's string."""
        match = isinstance(text, str) and re.fullmatch(r"(\w+)\s*(?:\(([^()]*)\))?", text.strip())
        if not match:
            raise UqregError(f"Cannot read the prior {text!r}; write it like 'normal(0, 10)'.")
        kind, listed = match[1].casefold(), (match[2] or "").strip()
        check_choice("prior", kind, [*_KINDS, *_OTHER_ARGUMENTS])
        if not listed and kind in ("laplace", "horseshoe"):
            return cls("lasso" if kind == "laplace" else kind)  # their scale is learned
        names = _KINDS[kind].arguments if kind in _KINDS else _OTHER_ARGUMENTS[kind]
        try:
            values = dict(zip(names, map(float, listed.split(",") if listed else ()), strict=True))
        except ValueError:
            raise UqregError(
                f"Cannot read the prior {text!r}; write {kind}({', '.join(names)}) with numbers."
            ) from None
        for name, value in values.items():
            if not np.isfinite(value) or (value <= 0 and name not in _ANY_SIGN):
                rule = "finite" if name in _ANY_SIGN else "finite and above 0"
                raise UqregError(f"In the prior {text!r}, {name} must be {rule}.")
        if kind == "uniform" and values["lower"] >= values["upper"]:
            raise UqregError(f"In the prior {text!r}, lower must be below upper.")
        return cls(kind, tuple(values.values()))

    def __str__(self) -> str:
        return self._spelled(lambda value: repr(float(value)).removesuffix(".0"))  # every digit

    def _spelled(self, number: Callable[[float], str]) -> str:
        kind = "laplace" if self.kind == "lasso" else self.kind
        return f"{kind}({', '.join(map(number, self.arguments))})" if self.arguments else kind

    @property
    def is_distribution(self) -> bool:
        """Whether this is a distribution of one number, flat ones included."""
        return self.kind in _KINDS or self.kind in FLAT

    @property
    def bounds(self) -> tuple[float, float]:
        """The range on which the prior puts its mass."""
        if self.kind == "uniform":
            return self.arguments[0], self.arguments[1]
        kind = _KINDS.get(self.kind)
        return (kind.lower, kind.upper) if kind else (-np.inf, np.inf)

    def within(self, name: str, lower: float, upper: float) -> tuple[float, float]:
        """Return the part of a parameter's range on which the prior puts mass."""
        lower, upper = max(lower, self.bounds[0]), min(upper, self.bounds[1])
        if lower >= upper:
            raise UqregError(f"The prior {self} lies outside the range of {name}.")
        return lower, upper

    def log_density(self, value: Array) -> Array:
        """Compute the log density inside `bounds`, up to a constant, with SciPy."""
        if self.kind in FLAT:
            return np.zeros_like(value)
        kind = _KINDS[self.kind]
        return kind.scipy(value, *kind.expand(*self.arguments))

    def in_words(self, name: str) -> str:
        """Say what the prior holds about a parameter."""
        if self.kind == "fixed":
            return f"{name} is fixed at {self.arguments[0]:.12g}."
        extra, meaning = 0, _MEANINGS.get(self.kind)
        if meaning is None:
            low, high = self._central_range()
            extra = int(np.log10(max(abs(low) / max(high - low, TINY), 1)))  # to tell them apart
            meaning = f"with probability 95%, between {low:.{3 + extra}g} and {high:.{3 + extra}g}"
        return f"{name} has the prior {self._spelled(lambda v: f'{v:.{6 + extra}g}')}: {meaning}."

    def _central_range(self) -> Array:
        """Find the 2.5% and 97.5% points, on a grid that is fine at every magnitude."""
        center = self.arguments[-2] if self.bounds[0] == -np.inf else self.bounds[0]
        steps = np.geomspace(1e-30, 1e30, 30_000)
        edges = np.unique(np.clip(center + np.concatenate([-steps, steps]), *self.bounds))
        with np.errstate(all="ignore"):
            mass = np.exp(self.log_density((edges[1:] + edges[:-1]) / 2)) * np.diff(edges)
        mass = np.nan_to_num(mass, posinf=0.0)
        return np.interp([0.025, 0.975], np.cumsum(mass) / mass.sum(), edges[1:])


def distribution(kind: str, arguments: AnyArray) -> Distribution:
    """Build the NumPyro distribution; `arguments` has one row for each argument."""
    import numpyro.distributions

    build = getattr(numpyro.distributions, _KINDS[kind].numpyro)
    return build(*_KINDS[kind].expand(*arguments), validate_args=False)


def family_prior(name: str, prior: Prior, lower: float, upper: float) -> Prior:
    """Check a fixed value of a family's own parameter. A sigma of zero becomes its floor."""
    if prior.kind != "fixed":
        return prior
    (value,) = prior.arguments
    if not (0 < value < upper or (value == 0 and name == "sigma")):
        raise UqregError(f"{name} cannot be fixed at {value:g}.")
    return Prior("fixed", (value or lower,))


def apart_from(taken: Container[str], name: str) -> str:
    """Name a family's own parameter, as ``noise_sigma`` if the user's model has a ``sigma``."""
    return apart_from(taken, f"noise_{name}") if name in taken else name


class GivenPriors:
    """The user's priors. It keeps track of the names that could have been meant."""

    def __init__(self, priors: object) -> None:
        if not isinstance(priors, Mapping | None):
            raise UqregError("priors must be a dict such as {'coef': 'normal(0, 1)'}.")
        self._given = {_key(k): (k, Prior.parse(v)) for k, v in (priors or {}).items()}
        self._offered: dict[str, str] = {}

    def get(self, *names: str, allow: tuple[str, ...] = ()) -> Prior | None:
        """Return the prior given under the first of `names` that has one."""
        self._offered |= {_key(name): name for name in names}
        for name in names:
            if _key(name) in self._given:
                prior = self._given[_key(name)][1]
                usual = prior.is_distribution or prior.kind == "fixed"
                if not (prior.kind in allow if "lkj" in allow else usual or prior.kind in allow):
                    raise UqregError(f"The prior {prior} does not suit {name}.")
                return prior
        return None

    def of_family(
        self, parameters: Mapping[str, Parameter], taken: Container[str]
    ) -> dict[str, Prior]:
        """Settle the priors of a family's own parameters, named apart from those `taken`."""
        return {
            name: self.get(apart_from(taken, name)) or Prior.parse(each.prior)
            for name, each in parameters.items()
        }

    def check_all_used(self) -> None:
        """Refuse a prior for something that the model does not have."""
        for key, (name, _) in self._given.items():
            if key not in self._offered:
                raise unknown("parameter in priors:", name, self._offered.values())


def _key(name: object) -> str:
    return "".join(str(name).split())
