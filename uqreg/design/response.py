"""The response: reading it, and the increasing transform that a formula may put on it."""

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from uqreg.arrays import Array
from uqreg.design.containers import as_pandas
from uqreg.design.expression import Node, parse
from uqreg.design.table import Table
from uqreg.errors import UqregError, listing
from uqreg.families import Support


class _Step(NamedTuple):
    forward: Callable[[Array, float], Array]
    inverse: Callable[[Array, float], Array]
    slope: Callable[[Array, float], Array]


_STEPS = {
    "add": _Step(np.add, np.subtract, lambda y, _: np.ones_like(y)),
    "multiply": _Step(np.multiply, np.divide, np.full_like),
    "log": _Step(lambda y, _: np.log(y), lambda z, _: np.exp(z), lambda y, _: 1 / y),
    # Odd, so that the negative values which a normal law allows map back as well.
    "power": _Step(
        lambda y, c: np.sign(y) * np.abs(y) ** c,
        lambda z, c: np.sign(z) * np.abs(z) ** (1 / c),
        lambda y, c: c * np.abs(y) ** (c - 1),
    ),
}
_TRUTH = {"no": 0, "yes": 1, "false": 0, "true": 1}
_FUNCTION_STEPS = {
    "log": [("log", 0.0)],
    "log1p": [("add", 1.0), ("log", 0.0)],
    "log2": [("log", 0.0), ("multiply", float(1 / np.log(2)))],
    "log10": [("log", 0.0), ("multiply", float(1 / np.log(10)))],
    "sqrt": [("power", 0.5)],
}


@dataclass(frozen=True)
class Response:
    """The target's column, and the steps that lead from it to the modelled scale."""

    name: str = "y"
    steps: tuple[tuple[str, float], ...] = ()
    grades: tuple[str, ...] = ()  # the words of an ordered category, which stand for 1, 2, ...
    binary: bool = False  # whether they are instead the labels of 0 and 1

    @classmethod
    def parse(cls, text: str) -> Response:
        """Read the left side of a formula."""
        node, steps = parse(text), list[tuple[str, float]]()
        while node.arguments:
            node, outer = _peel(node, text)
            steps = outer + steps
        if not isinstance(node.head, str):
            raise UqregError(f"The response {text!r} names no column.")
        return cls(node.head, tuple(steps))

    @property
    def transform(self) -> Response | None:
        """The response itself if it has any steps."""
        return self if self.steps else None

    def check(self, support: Support, roles: Iterable[str]) -> None:
        """Refuse a transform under which a family or a column would not mean what it says."""
        kinds, zero = {kind for kind, _ in self.steps}, self.forward(np.zeros(1))[0]
        if support.discrete and (kinds - {"add"} or zero % 1):
            raise UqregError(
                "A discrete family takes the response as it is, or plus a whole number."
            )
        if support.atom_at_zero and zero != 0:
            raise UqregError(
                "With a mass at zero, the response's transform must keep zero at zero."
            )
        if "exposure" in roles and (kinds - {"multiply"}):
            raise UqregError(
                f"exposure would multiply the transform of {self.name!r}, not the column itself. "
                f"Use family='lognormal' or 'gamma' on the raw column, or an offset."
            )

    def with_grades(self, table: Table, name: str, *, binary: bool = False) -> Response:
        """Learn the codes of an ordered category's words, or of a `binary` target's labels."""
        if not binary or self.steps:
            return replace(self, grades=_grades(table, name))
        labels = tuple(table.labels(name).remove_unused_categories().categories)
        spelled = {label.casefold() for label in labels}
        if spelled <= {"0", "1"} or spelled <= set(_TRUTH):
            return self
        if len(labels) != 2:
            raise UqregError(
                f"The bernoulli family needs a target of 0 or 1, or of any two labels; {name!r} "
                f"has {len(labels):,}: {listing(labels, 5)}."
            )
        return replace(self, grades=labels, binary=True)

    def read(self, table: Table, name: str) -> Array:
        """Read the raw target, giving each word the code that it had in training."""
        if not self.binary:
            return complete_numbers(table, name, "target", self.grades)
        codes = table.labels(name).set_categories(self.grades).codes
        if (wrong := codes < 0).any():
            raise UqregError(
                f"The target {name!r} must hold {' or '.join(map(repr, self.grades))}; see "
                f"{table.rows_named(wrong)}."
            )
        return codes.astype(float)

    @np.errstate(all="ignore")
    def forward(self, y: Array) -> Array:
        """Map raw values to the modelled scale."""
        for kind, constant in self.steps:
            y = _STEPS[kind].forward(y, constant)
        return y

    @np.errstate(all="ignore")
    def inverse(self, z: Array) -> Array:
        """Map values on the modelled scale back to raw ones."""
        for kind, constant in reversed(self.steps):
            z = _STEPS[kind].inverse(z, constant)
        return z

    @np.errstate(all="ignore")
    def log_jacobian(self, y: Array) -> Array:
        """Compute the log slope of `forward`."""
        total = np.zeros_like(y)
        for kind, constant in self.steps:
            total += np.log(_STEPS[kind].slope(y, constant))
            y = _STEPS[kind].forward(y, constant)
        return total


@np.errstate(all="ignore")
def _peel(node: Node, text: str) -> tuple[Node, list[tuple[str, float]]]:
    """Split off the outermost operation."""
    if node.head in _FUNCTION_STEPS:
        return node.arguments[0], _FUNCTION_STEPS[str(node.head)]
    arguments = node.arguments
    if node.head in (ast.Add, ast.Mult) and not any(arguments[0].names()):
        arguments = arguments[::-1]
    if len(arguments) == 2 and not any(arguments[1].names()):
        value = arguments[1].evaluate({})
        options: dict[object, tuple[str, float]] = {
            ast.Add: ("add", value),
            ast.Sub: ("add", -value),
            ast.Mult: ("multiply", value),
            ast.Div: ("multiply", 1 / value),
            ast.Pow: ("power", value),
        }
        kind, constant = options.get(node.head, ("", np.nan))
        if np.isfinite(constant) and (kind == "add" or constant > 0):
            return arguments[0], [(kind, float(constant))]
    raise UqregError(
        f"The response {text!r} must be one column, or an increasing function of it "
        f"such as log(y), sqrt(y) or log(y + 1)."
    )


def read_targets(y: Any, index: pd.Index, name: str = "y") -> Table:
    """Read one or several columns that accompany the rows of ``X``, by position."""
    y = as_pandas(y)
    if isinstance(y, pd.Series):
        y = y.to_frame(name if y.name is None else y.name)
    columns: dict[str, pd.Series | Array]
    if isinstance(y, pd.DataFrame):
        if not y.columns.is_unique:
            raise UqregError(f"{name} has more than one column with the same name.")
        columns = {str(label): column for label, column in y.items()}
    else:
        y = np.array(y)
        if y.ndim not in (1, 2) or not y.size:
            raise UqregError(f"{name} must have shape (n,) or (n, k); got {y.shape}.")
        parts = y.reshape(len(y), -1).T
        columns = {name if len(parts) == 1 else f"y{k}": part for k, part in enumerate(parts)}
    if len(y) != len(index):
        raise UqregError(f"X has {len(index)} rows but {name} has {len(y)}.")
    return Table(columns, index, named=True)


def _grades(table: Table, name: str) -> tuple[str, ...]:
    dtype = table.raw(name).dtype
    if not (isinstance(dtype, pd.CategoricalDtype) and dtype.ordered):
        return ()
    words = table.labels(name).categories
    are_numbers = pd.to_numeric(words, errors="coerce").notna().all()
    return () if are_numbers or set(words.str.casefold()) <= set(_TRUTH) else tuple(words)


def _coded_labels(table: Table, name: str, grades: tuple[str, ...]) -> Array | None:
    """Read grades as 1, 2 and so on, and no and yes as 0 and 1."""
    labels = table.labels(name).remove_unused_categories()
    words, codes = labels.categories, {word: at for at, word in enumerate(grades, 1)}
    if not grades:
        words, codes = words.str.casefold(), _TRUTH
    if not (others := [word for word in words if word not in codes]):
        return np.array([*(codes[word] for word in words), np.nan])[labels.codes]
    if grades and pd.to_numeric(words, errors="coerce").isna().any():
        raise UqregError(
            f"The target {name!r} holds {listing(others)}; its grades are {listing(grades)}."
        )
    return None


def complete_numbers(table: Table, name: str, role: str, grades: tuple[str, ...] = ()) -> Array:
    """Read a numeric column that can have no gaps. Words are coded by `grades`, or their order."""
    values = None
    if table.raw(name).dtype.kind in "OUT":
        values = _coded_labels(table, name, grades or _grades(table, name))
    if values is None:
        values = table.numbers(name)
    if np.isnan(values).any():
        rows = table.rows_named(np.isnan(values))
        raise UqregError(f"The {role} {name!r} is missing (NaN) in {rows}. Leave those out.")
    return values
