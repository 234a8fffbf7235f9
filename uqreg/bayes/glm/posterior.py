"""A posterior as equally likely draws, which lie along the last axis of every array."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from typing import final

import numpy as np
from scipy.sparse import csr_array

from uqreg.arrays import Array, normal_rule, row_products
from uqreg.bayes.glm.gaps import allows_for_gaps
from uqreg.bayes.glm.smooths import curved_freedom, straight_parts
from uqreg.bayes.glm.specification import Specification
from uqreg.bayes.posterior import CELLS, BayesianPosterior, LevelDraws
from uqreg.bayes.priors import apart_from
from uqreg.design.design import Design, Group, Rows
from uqreg.design.input_errors import added_variance, errors_of
from uqreg.families.ordinal import Ordinal
from uqreg.families.ranges import shifted
from uqreg.posterior import Posterior
from uqreg.predictive.block import Sampler, Unknown, unknown_variance
from uqreg.predictive.draws import DrawsBlock


@final
@dataclass(frozen=True)
class GroupDraws:
    """The effects of a group's levels, and the population that they come from."""

    group: Group
    effects: Array  # (levels, k, draws)
    root: Array  # (k, k, draws) root @ root.T is the population's covariance

    def of_known_levels(self, rows: Rows) -> Array:
        """Compute each row's effect, ``(n, draws)``; zero for a new level."""
        codes = rows.values[self.group.factor]
        columns = rows.matrix(self.group.terms) * (codes >= 0)[:, None]
        levels, size, draws = self.effects.shape
        places = size * np.maximum(codes, 0)[:, None] + np.arange(size)
        starts = size * np.arange(len(codes) + 1)
        # A sparse `level_columns`, as a model can have very many levels.
        matrix = csr_array((columns.ravel(), places.ravel(), starts), (len(codes), levels * size))
        return matrix @ self.effects.reshape(-1, draws)

    def level_columns(self, rows: Rows) -> Array:
        """Build the design matrix of all levels' effects, ``(n, levels * k)``."""
        marks = rows.values[self.group.factor][:, None] == np.arange(len(self.effects))
        return row_products(marks, rows.matrix(self.group.terms))

    def of_new_levels(self, rows: Rows) -> Iterator[Unknown]:
        """Describe the effects of new levels as draws from the population."""
        codes = rows.values[self.group.factor]
        if (codes < 0).any():
            columns = rows.matrix(self.group.terms) * (codes < 0)[:, None]
            names = self.group.terms.column_names(rows.design.factors)
            for axis, name in enumerate(names):
                yield Unknown(f"{name}|{self.group.name}", columns @ self.root[:, axis], -1 - codes)


@final
@dataclass(frozen=True)
class PredictorDraws:
    """The coefficients and effects of one linear predictor."""

    coef: Array  # (p, draws)
    smooths: tuple[Array, ...] = ()  # (k, draws) each
    groups: tuple[GroupDraws, ...] = ()


@final
@dataclass(frozen=True)
class DrawnPosterior(BayesianPosterior):
    """Draws of a linear model or GLM."""

    specification: Specification
    predictors: tuple[PredictorDraws, ...]  # in the specification's order
    scalars: Mapping[str, Array]  # the family's parameters and the effects' scales
    group_effects: str = "include"  # for the groups of the other predictors
    training_rows: int = 0  # if known

    @property
    def chunk_size(self) -> int:
        """How many rows to evaluate at once."""
        return max(1, CELLS // self.predictors[0].coef.shape[1])

    @property
    def groups(self) -> tuple[GroupDraws, ...]:
        """The group effects on the mean."""
        return self.predictors[0].groups

    def with_group_effects(self, choice: str) -> DrawnPosterior:
        has_groups = any(draws.groups for draws in self.predictors[1:])
        return replace(self, group_effects=choice) if has_groups else self

    def drawn(self) -> DrawnPosterior:
        return self

    @cached_property
    def for_predicting(self) -> Posterior:
        """A summary, which spares most rows their draws."""
        from uqreg.bayes.glm.summarised import SummarisedPosterior

        return SummarisedPosterior(self)

    def _linear(self, at: int, rows: Rows) -> Array:
        predictor, draws = self.specification.predictors[at], self.predictors[at]
        total = predictor.matrix(rows) @ draws.coef
        for smooth, values in zip(predictor.smooths, draws.smooths, strict=True):
            total += smooth.basis(rows) @ values
        for group in draws.groups:
            total += group.of_known_levels(rows)
        return total

    def _center(self, rows: Rows) -> Array:
        return self._linear(0, rows).mean(axis=1)

    def _unknowns(self, rows: Rows) -> Iterator[Unknown]:
        yield from rows.unknowns(self._center, skip=(each.factor for each in rows.design.groups))
        if allows_for_gaps(rows.design, self.specification.family):
            yield from rows.fill_errors(self._center)
        for group in self.groups:
            yield from group.of_new_levels(rows)
        mean = self.specification.mean
        for smooth in mean.smooths:
            drift, bends = smooth.drift(rows)
            if drift.any():  # the curve goes on bending beyond the data, on each side by itself
                spread = drift[:, None] * self.scalars[mean.scale_name(smooth)]
                yield Unknown(smooth.name, spread, bends)

    def _moved(self, at: int, rows: Rows) -> Array:
        """Compute the family's parameter that another predictor moves, ``(n, draws)``."""
        name, shift = self.specification.predictors[at].name, self._linear(at, rows)
        unknowns = [
            each for group in self.predictors[at].groups for each in group.of_new_levels(rows)
        ]
        lower, upper = self.specification.bounds[name]
        moved = partial(shifted, self.scalars[name][None], lower=lower, upper=upper)
        if self.group_effects == "average":  # a row's distribution is linear in its chance of zero
            spread = np.sqrt(unknown_variance(unknowns))
            terms = (w * moved(shift + z * spread) for z, w in zip(*normal_rule(15), strict=True))
            return sum(terms, np.zeros(1))
        if unknowns and self.group_effects == "include":
            shift += Sampler.seeded(shift.shape[1], 0).effects(unknowns, len(rows))
        return moved(shift)

    def block(self, rows: Rows) -> DrawsBlock:
        specification, eta = self.specification, self._linear(0, rows)
        if "offset" in rows.known:
            eta += rows.known["offset"][:, None]
        aux = {name: self.scalars[name][None] for name in specification.bounds}
        for at, each in enumerate(specification.predictors[1:], 1):
            aux[each.name] = self._moved(at, rows)
        if errors_of(rows):
            aux["sigma"] = np.sqrt(aux["sigma"] ** 2 + added_variance(rows, self._center)[:, None])
        if "trials" in rows.known:
            aux["trials"] = rows.known["trials"][:, None]
        unknowns = list(self._unknowns(rows))
        return DrawsBlock(specification.family, eta, aux, rows.known.get("exposure"), unknowns)

    def named_draws(self, design: Design) -> dict[str, Array]:
        mean, *others = self.specification.predictors
        coef = mean.to_raw() @ self.predictors[0].coef
        named = dict(zip(mean.names, coef, strict=True))
        scalars = dict(self.scalars)
        if isinstance(family := self.specification.family, Ordinal):
            intercept = named.pop("Intercept") if mean.terms.has_intercept else 0 * coef[0]
            for grade, cut in enumerate(family.cuts(scalars), family.lowest):
                scalars[f"cut[{grade}|{grade + 1}]"] = cut - intercept
            scalars = {
                name: draws for name, draws in scalars.items() if name not in family.gap_names
            }
        named |= {apart_from(named, name): draws for name, draws in scalars.items()}
        for predictor, draws in zip(others, self.predictors[1:], strict=True):
            named |= zip(predictor.names, draws.coef, strict=True)
        for predictor, draws in zip(self.specification.predictors, self.predictors, strict=True):
            straight = list(straight_parts(predictor, design))
            for _, name in straight:
                del named[name]
            for smooth, values in zip(predictor.smooths, draws.smooths, strict=True):
                curved = curved_freedom(values, scalars[predictor.scale_name(smooth)])
                lines = sum(owner is smooth for owner, _ in straight)
                named[f"edf({predictor.prefix}{smooth.name})"] = lines + curved
        for prefix, each in self._all_groups():
            names = each.group.terms.column_names(design.factors)
            unit = each.root / np.linalg.norm(each.root, axis=1, keepdims=True)
            for i, j in combinations(range(len(names) * each.group.correlated), 2):
                name = f"cor({prefix}{names[i]},{names[j]}|{each.group.name})"
                named[name] = (unit[i] * unit[j]).sum(axis=0)
        return named

    def _all_groups(self) -> Iterator[tuple[str, GroupDraws]]:
        for predictor, draws in zip(self.specification.predictors, self.predictors, strict=True):
            yield from ((predictor.prefix, each) for each in draws.groups)

    def level_draws(self, design: Design) -> dict[str, LevelDraws]:
        return {
            f"{prefix}{name}|{each.group.name}": LevelDraws(
                each.group.name, design.levels(each.group), each.effects[:, at]
            )
            for prefix, each in self._all_groups()
            for at, name in enumerate(each.group.terms.column_names(design.factors))
        }
