"""The normal approximation at a posterior's mode."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from uqreg.arrays import TINY, Array
from uqreg.bayes.target import Target
from uqreg.errors import UqregError

_SAMPLED_BATCHES = 8


class Normal(NamedTuple):
    """A normal distribution whose coordinates beyond `root` are independent and standard."""

    mean: Array  # (size,)
    root: Array  # (dense, dense) lower triangular; root @ root.T is the covariance

    def place(self, standard: Array) -> Array:
        """Map standard coordinates, ``(draws, size)``, to points."""
        points = standard.copy()
        points[:, : len(self.root)] = standard[:, : len(self.root)] @ self.root.T
        return points + self.mean


def laplace(target: Target, start: Array, steps: int = 200) -> Normal:
    """Find the mode by Newton's method, halving any step that does not climb."""
    if len(target.batches) > 4 * _SAMPLED_BATCHES:  # most of the way there on a part of the rows
        part = target.batches[:: len(target.batches) // _SAMPLED_BATCHES]
        start = laplace(replace(target, batches=part), start, min(steps, 20)).mean

    point, (value, gradient, hessian) = start, target.expansion(start)
    if not np.isfinite(value + hessian.sum()):
        raise UqregError(
            "The model gives these rows no probability at its starting values. Check that the "
            "link suits the data and that fixed values and priors are in range."
        )
    for _ in range(steps):
        root, step = _inverse_root(hessian), -gradient
        step[: len(root)] = root @ (root.T @ step[: len(root)])
        gain = -gradient @ step  # twice what a quadratic would climb
        if gain < 1e-3:
            point = point + step
            break
        # A scale is on a logarithmic axis, where a quadratic is trusted only so far.
        length = 3 / max(np.abs(step[: target.model.scales]).max(initial=0), 3)
        for _ in range(40):
            trial = target.expansion(point + length * step)
            if trial[0] <= value - 1e-4 * length * gain and np.isfinite(trial[2]).all():
                break
            length /= 2
        else:
            break
        point, climbed = point + length * step, value - trial[0]
        value, gradient, hessian = trial
        if climbed < 1e-5:
            break
    triangle = np.transpose(np.linalg.qr(_inverse_root(hessian).T, mode="r"))
    return Normal(point, triangle * np.where(np.diag(triangle) < 0, -1, 1))


def _inverse_root(hessian: Array) -> Array:
    """Factor the inverse, whatever the units, with any negative curvature mirrored."""
    scale = np.sqrt(np.abs(np.diag(hessian)))
    scale = np.where(scale > TINY, scale, 1.0)
    values, vectors = np.linalg.eigh(hessian / scale / scale[:, None])
    return vectors / np.sqrt(np.maximum(np.abs(values), 1e-14)) / scale[:, None]
