"""Measure a curve's linear parameters from their best values given the others.

Amplitudes trade off against rates along thin, bent ridges, which no sampler can follow. This
change of variables leaves the posterior as it is, and takes the ridges out of it.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from uqreg.arrays import AnyArray, Array

_MOST = 8  # each adds to the compiled program


def find_linear(
    jacobian: Callable[[Array], Array], theta: Array, candidates: Sequence[int]
) -> tuple[int, ...]:
    """Pick parameters in which the curve is jointly linear: moving them leaves their slopes."""
    linear, before = list[int](), jacobian(theta)
    for candidate in candidates:
        tried, moved = [*linear, candidate], theta.copy()
        moved[tried] += 0.37 * np.abs(theta[tried]) + 0.01
        slopes = jacobian(moved)[:, tried]
        if slopes[:, -1].any() and np.allclose(slopes, before[:, tried], rtol=1e-10, atol=0):
            linear = tried
    return tuple(linear[:_MOST])


def project(
    residuals: Callable[[AnyArray], AnyArray],
    theta: AnyArray,
    linear: Sequence[int],
    pull: AnyArray,
) -> tuple[AnyArray, AnyArray]:
    """Read the `linear` entries of `theta` as standard scores; also return the map's log slope.

    `residuals` are in units of the noise. `pull` holds a centre and a width for each linear
    parameter, which stand in for its prior.
    """
    at, (center, width) = np.array(linear), pull
    scores, theta = theta[at], theta.at[at].set(center)
    rest, slope = jax.linearize(residuals, theta)
    rest, unit = jnp.pad(-rest, (0, len(at))), jnp.eye(len(at))
    columns = [
        jnp.append(slope(width[k] * jnp.eye(len(theta))[j]), unit[k]) for k, j in enumerate(at)
    ]

    # Gram-Schmidt, written out: LAPACK calls must stay out of batched, compiled code.
    upper, reach = {}, []
    for i in range(len(at)):
        upper[i, i] = jnp.linalg.norm(columns[i])
        axis = columns[i] / upper[i, i]
        reach.append(axis @ rest)
        rest -= reach[i] * axis
        for j in range(i + 1, len(at)):
            upper[i, j] = axis @ columns[j]
            columns[j] -= upper[i, j] * axis
    steps: dict[int, AnyArray] = {}
    for i in reversed(range(len(at))):
        later = sum(upper[i, j] * step for j, step in steps.items())
        steps[i] = (reach[i] + scores[i] - later) / upper[i, i]
    values = center + width * jnp.stack([steps[i] for i in range(len(at))])
    return theta.at[at].set(values), -sum(jnp.log(upper[i, i]) for i in range(len(at)))
