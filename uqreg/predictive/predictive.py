"""The one object that every model returns for new rows."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import eye_array

from uqreg.arrays import TINY, Array, slices
from uqreg.errors import UqregError, check_fraction
from uqreg.families import Support
from uqreg.predictive.block import Block, Moments, Sampler, Seed, Summable
from uqreg.predictive.improvement import improvement
from uqreg.predictive.raw_units import RawBlock, Transform
from uqreg.predictive.totals import drawn_totals, exact_totals
from uqreg.threads import over_chunks, streamed_chunks

_SAMPLE_CELLS = 500_000  # rows times draws held at once


class Predictive:
    """One predictive distribution for each of ``n`` rows.

    Models build these in ``predict_dist``. Every result is a float64 NumPy array, computed
    when asked for, a chunk of rows at a time. With a formula such as ``log(y) ~ x`` they are on
    that scale; see `in_raw_units`.

    Attributes
    ----------
    index : pandas.Index of length n
        The labels of the input's rows.
    source : str
        Where the distribution came from: "own" for uqreg's models; for others "predict_dist",
        "quantiles", "return_std" or "residuals".
    """

    def __init__(
        self,
        block: Callable[[slice], Block],
        index: pd.Index,
        chunk_size: int,
        transform: Transform | None = None,
        source: str = "own",
    ) -> None:
        self.block, self.index, self.chunk_size = block, index, chunk_size
        self.transform, self.source = transform, source
        self._latest: tuple[slice, Block] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_latest": None}

    def __len__(self) -> int:
        return len(self.index)

    def __repr__(self) -> str:
        return f"Predictive of {len(self):,} rows\n{self._head()}"

    def _repr_html_(self) -> str:
        return f"<p><b>Predictive</b> of {len(self):,} rows</p>{self._head().to_html()}"

    def _head(self) -> pd.DataFrame:
        return Predictive(self.block, self.index[:5], self.chunk_size).to_frame()

    def _block(self, rows: slice) -> Block:
        latest = self._latest
        if latest is None or latest[0] != rows:
            latest = self._latest = (rows, self.block(rows))
        return latest[1]

    def blocks(self, draws: int = 1) -> Iterator[tuple[slice, Block]]:
        """Evaluate the chunks in turn, each small enough to hold `draws` draws for every row."""
        return ((rows, self._block(rows)) for rows in slices(len(self), self._rows_for(draws)))

    def _rows_for(self, draws: int) -> int:
        return max(1, min(self.chunk_size, _SAMPLE_CELLS // draws))

    def _map_blocks[R](self, compute: Callable[[Block, slice], R], draws: int) -> Iterator[R]:
        size = self._rows_for(draws)
        return streamed_chunks(lambda rows: compute(self._block(rows), rows), len(self), size)

    def collect(self, compute: Callable[[Block, slice], Any]) -> Array:
        """Join the results of every block along their last axis."""
        parts = over_chunks(
            lambda rows: compute(self._block(rows), rows), len(self), self.chunk_size
        )
        return np.concatenate(parts, -1, dtype=float) if parts[1:] else np.array(parts[0], float)

    def _draw(self, count: int, random_state: Seed, *, noise: bool) -> Array:
        sampler = Sampler.seeded(count, random_state)  # one stream, so one block after another
        draws = (block.draw(sampler) for _, block in self.blocks())
        return np.vstack([each.sample(sampler.rng) if noise else each.mean for each in draws]).T

    def in_raw_units(self) -> Predictive:
        """Undo the formula's transform of the response, such as the logarithm in ``log(y) ~ x``.

        Returns
        -------
        Predictive
            In the units of the raw column; this one itself if there is no transform.
        """
        if self.transform is None:
            return self
        block = partial(_raw_block, self.block, self.transform)
        return Predictive(block, self.index, min(self.chunk_size, 512), source=self.source)

    def _per_row(self, name: str, values: ArrayLike) -> Array:
        array = np.ma.filled(np.ma.asarray(values, dtype=float), np.nan)
        if array.shape not in {(), (1,), (len(self),), (len(self), 1)}:
            raise UqregError(
                f"{name} must be one number or one for each of the {len(self)} rows; "
                f"got shape {array.shape}."
            )
        return np.broadcast_to(array.reshape(-1), len(self))

    @cached_property
    def _moments(self) -> Moments:
        return Moments(*self.collect(lambda block, _: block.moments))

    @property
    def support(self) -> Support:
        """The possible values: ``lower``, ``upper``, ``discrete``, ``atoms``, ``atom_at_zero``."""
        block = self._latest[1] if self._latest else self.block(slice(0, 1))
        return block.law.support

    @cached_property
    def mean(self) -> Array:
        """The mean, of shape ``(n,)``."""
        if "_moments" in vars(self):
            return self._moments.mean.copy()
        return self.collect(lambda block, _: block.mean)

    def point(self, quantile: float | None) -> Array:
        """Compute what ``predict`` returns, given the quantile that the model was asked for."""
        return self.collect(lambda block, _: block.point(quantile))

    @property
    def var(self) -> Array:
        """The variance, of shape ``(n,)``: `epistemic_var` plus `aleatoric_var`."""
        return self._moments.var.copy()

    @property
    def std(self) -> Array:
        """The standard deviation, of shape ``(n,)``."""
        return np.sqrt(self.var)

    @property
    def epistemic_var(self) -> Array:
        """The posterior variance of the conditional mean, of shape ``(n,)``."""
        return self._moments.epistemic_var.copy()

    @property
    def epistemic_std(self) -> Array:
        """The uncertainty that more data would remove, of shape ``(n,)``."""
        return np.sqrt(self.epistemic_var)

    @property
    def aleatoric_var(self) -> Array:
        """The posterior mean of the conditional variance, of shape ``(n,)``."""
        return self._moments.aleatoric_var.copy()

    @property
    def aleatoric_std(self) -> Array:
        """The noise that more data would not remove, of shape ``(n,)``."""
        return np.sqrt(self.aleatoric_var)

    def logpdf(self, y: ArrayLike) -> Array:
        """Compute the log density, or the log mass for discrete values.

        Parameters
        ----------
        y : float or array of shape (n,)

        Returns
        -------
        ndarray of shape (n,)
        """
        values = self._per_row("y", y)
        return self.collect(lambda block, rows: block.law.logpdf(values[rows]))

    def cdf(self, y: ArrayLike) -> Array:
        """Compute the probability that a new observation is at most `y`.

        Parameters
        ----------
        y : float or array of shape (n,)

        Returns
        -------
        ndarray of shape (n,)
        """
        values = self._per_row("y", y)
        return self.collect(lambda block, rows: block.law.cdf(values[rows]))

    def quantile(self, q: ArrayLike) -> Array:
        """Find the least value whose `cdf` reaches `q`.

        Parameters
        ----------
        q : float or sequence of m floats, from 0 to 1

        Returns
        -------
        ndarray of shape (n,), or (m, n) for a sequence
        """
        levels = np.asarray(q, dtype=float)
        if levels.ndim > 1 or not levels.size or not ((levels >= 0) & (levels <= 1)).all():
            raise UqregError(f"q must be a number from 0 to 1, or a list of them; got {q!r}.")
        result = self.collect(lambda block, _: [block.law.quantile(p) for p in levels.flat])
        # Levels that share one floating-point number must not cross by rounding.
        order = np.argsort(levels.reshape(-1))
        result[order] = np.maximum.accumulate(result[order], axis=0)
        return result if levels.ndim else result[0]

    def interval(self, level: float = 0.9) -> tuple[Array, Array]:
        """Compute the central interval for a new observation.

        Parameters
        ----------
        level : float, default=0.9

        Returns
        -------
        lower, upper : ndarray of shape (n,)
        """
        check_fraction("level", level)
        lower, upper = self.collect(lambda block, _: block.interval(level))
        return lower, upper

    def mean_interval(self, level: float = 0.9) -> tuple[Array, Array]:
        """Compute the central interval for the true mean.

        Parameters
        ----------
        level : float, default=0.9

        Returns
        -------
        lower, upper : ndarray of shape (n,)
        """
        check_fraction("level", level)
        lower, upper = self.collect(lambda block, _: block.mean_interval(level))
        return lower, upper

    def sample(self, n: int, random_state: Seed = None) -> Array:
        """Draw new observations jointly: one posterior draw serves every row.

        Parameters
        ----------
        n : int
            The number of draws.
        random_state : int, numpy Generator or None

        Returns
        -------
        ndarray of shape (n, rows)
        """
        return self._draw(n, random_state, noise=True)

    def sample_mean(self, n: int, random_state: Seed = None) -> Array:
        """Draw the conditional mean jointly: `sample` without its noise.

        Parameters
        ----------
        n : int
            The number of draws.
        random_state : int, numpy Generator or None

        Returns
        -------
        ndarray of shape (n, rows)
        """
        return self._draw(n, random_state, noise=False)

    def to_frame(self, level: float = 0.9) -> pd.DataFrame:
        """Tabulate the moments and both intervals, on the input's index.

        Parameters
        ----------
        level : float, default=0.9

        Returns
        -------
        DataFrame of shape (n, 8)
            With columns ``mean``, ``std``, ``epistemic_std``, ``aleatoric_std``, ``lower``,
            ``upper``, ``mean_lower`` and ``mean_upper``.
        """
        check_fraction("level", level)

        def describe(block: Block, _: slice) -> list[Array]:
            bounds = (*block.interval(level), *block.mean_interval(level))
            mean, *variances = block.moments  # last, as the laws' pass over the draws brings them
            return [mean, *np.sqrt(variances), *bounds]

        names = ["mean", "std", "epistemic_std", "aleatoric_std"]
        names += ["lower", "upper", "mean_lower", "mean_upper"]
        return pd.DataFrame(self.collect(describe).T, self.index, names, copy=False)

    def prob_above(self, threshold: ArrayLike) -> Array:
        """Compute the probability that a new observation exceeds a threshold.

        Parameters
        ----------
        threshold : float or array of shape (n,)

        Returns
        -------
        ndarray of shape (n,)
        """
        limits = self._per_row("threshold", threshold)
        return np.exp(
            self.collect(lambda block, rows: block.law.log_tail(limits[rows], upper=True))
        )

    def expected_improvement(self, best: float, *, maximize: bool = True) -> Array:
        """Compute how far the true mean is expected to pass the best value so far.

        Parameters
        ----------
        best : float
        maximize : bool, default=True
            Whether higher is better.

        Returns
        -------
        ndarray of shape (n,)
            The posterior mean of ``max(true mean - best, 0)``, or of its mirror image.
        """
        return self.collect(lambda block, _: improvement(block.mean_law, best, maximize))

    def information_gain(self) -> Array:
        """Compute what observing each row would teach about its mean, in nats.

        Returns
        -------
        ndarray of shape (n,)
            ``log(1 + epistemic_var / aleatoric_var) / 2``: the mutual information when the
            posterior and the noise are normal, and an approximation to it otherwise.
        """
        return 0.5 * np.log1p(self.epistemic_var / np.maximum(self.aleatoric_var, TINY))

    def total(
        self, by: ArrayLike | None = None, *, draws: int = 20_000, random_state: Seed = 0
    ) -> Predictive:
        """Predict the sum over rows, counting the model error that they share.

        With a formula such as ``log(y) ~ x``, it is the sum of the raw column.

        Parameters
        ----------
        by : array of shape (n,), optional
            A label for each row; each label gets its own total.
        draws : int, default=20000
            The joint draws behind the epistemic part and the quantiles, unless the total has a
            closed form. The mean and the aleatoric part are exact.
        random_state : int, numpy Generator or None, default=0

        Returns
        -------
        Predictive
            With one row for each label, in sorted order, or the single row ``"total"``.
        """
        if self.transform is not None:
            return self.in_raw_units().total(by, draws=draws, random_state=random_state)
        labels = np.full(len(self), "total") if by is None else np.asarray(by)
        if labels.shape != (len(self),):
            raise UqregError(f"by must hold one label for each of the {len(self)} rows.")
        codes, names = pd.factorize(labels, sort=True, use_na_sentinel=False)
        sampler = Sampler.seeded(draws, random_state)
        if (exact := exact_totals(self.blocks, codes)) is not None:
            return Predictive(
                partial(_rows_of, exact, len(names)), pd.Index(names), self.chunk_size
            )
        totals = drawn_totals(self._map_blocks, codes, self.support, sampler)
        return Predictive(totals.__getitem__, pd.Index(names), max(1, _SAMPLE_CELLS // draws))


def _rows_of(block: Summable, count: int, rows: slice) -> Block:
    return block.summed(eye_array(count, format="csr")[rows])


def _raw_block(block: Callable[[slice], Block], transform: Transform, rows: slice) -> Block:
    return RawBlock(block(rows), transform)
