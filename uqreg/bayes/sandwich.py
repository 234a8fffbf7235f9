"""Correct a quantile regression's posterior for its likelihood being only a working one."""

from dataclasses import replace

import numpy as np

from uqreg.arrays import slices
from uqreg.bayes.plan import MEAN
from uqreg.bayes.posterior import DrawnPosterior
from uqreg.design.training import Training
from uqreg.families.real import AsymmetricLaplace


def correct_quantile_posterior(
    posterior: DrawnPosterior, training: Training, family: AsymmetricLaplace
) -> DrawnPosterior:
    """Rescale the coefficients' draws to the sandwich covariance of Yang, Wang and He (2016).

    The score of a row has variance ``q (1 - q) / sigma ** 2`` whatever the noise really is, and
    the posterior covariance estimates the inverse curvature. Columns that share their effect with
    a group or a smooth keep their posterior, for which that argument does not hold.
    """
    plan, draws = posterior.plan.predictors[MEAN], posterior.predictors[MEAN]
    free = plan.where("normal", "flat", "student_t", "cauchy")
    if posterior.groups or plan.smooths or not free.any():
        return posterior

    score = np.zeros((free.sum(), free.sum()))
    for run in slices(len(training.y), posterior.run):
        rows = training.rows[run]
        sigma = posterior.block(rows).aux["sigma"].mean(axis=1)
        weights = training.weights[run] * rows.known.get("exposure", 1.0) / sigma**2
        matrix = plan.matrix(rows)[:, free]
        score += family.quantile * (1 - family.quantile) * (matrix.T * weights) @ matrix
    # A normal prior acts as more rows; without it, a direction that it alone fixes would collapse.
    prior = [p.arguments[-1] ** -2 if p.arguments else 0.0 for p in plan.priors]
    score += np.diag(np.array(prior)[free])

    mean = draws.coef[free].mean(axis=1, keepdims=True)
    deviation = draws.coef[free] - mean
    root = np.linalg.cholesky(np.atleast_2d(np.cov(deviation)))
    values, vectors = np.linalg.eigh(root.T @ score @ root)
    stretch = (vectors * np.sqrt(values.clip(0))) @ vectors.T
    coef = draws.coef.copy()
    coef[free] = mean + root @ stretch @ np.linalg.solve(root, deviation)
    return replace(posterior, predictors={**posterior.predictors, MEAN: replace(draws, coef=coef)})
