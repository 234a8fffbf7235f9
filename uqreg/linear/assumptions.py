"""Check the assumptions of least squares, and name the model that does without each."""

import numpy as np
import pandas as pd
import scipy

from uqreg.arrays import Array
from uqreg.errors import listing
from uqreg.linear.hypotheses import f_result
from uqreg.linear.least_squares import solve
from uqreg.scoring.checks import Check, Checks


def check_assumptions(
    matrix: Array, y: Array, weights: Array, influence: pd.DataFrame, rank: int
) -> Checks:
    """Run the five checks. `matrix` has no intercept; `y` is the target as it was modelled."""
    residuals, count = influence["residual"].to_numpy(), weights.sum()
    fitted = influence["fitted"].to_numpy()
    fitted = (fitted - fitted.mean()) / (fitted.std() or 1.0)

    def explained(columns: list[Array], target: Array) -> tuple[float, int]:
        design = np.column_stack([np.ones(len(target)), *columns])
        fit = solve(design, target, weights, count, intercept=True)
        return fit.residual_squares, fit.rank

    with np.errstate(all="ignore"):
        (straight, small), (bent, large) = (
            explained([matrix, *more], residuals) for more in ([], [fitted**2, fitted**3])
        )
        gain = np.float64(straight - bent) / max(large - small, 1) * (count - large) / bent
        reset = f_result(gain, large - small, count - large)
        total, left = (np.float64(explained(each, residuals**2)[0]) for each in ([], [matrix]))
        pagan = count * (1 - left / total)
        centred = residuals - np.average(residuals, weights=weights)
        m2, m3, m4 = (np.average(centred**power, weights=weights) for power in (2, 3, 4))
        skew, excess = m3 / m2**1.5, m4 / m2**2 - 3
        bera = count / 6 * (skew**2 + excess**2 / 4)
        watson = np.sum(np.diff(residuals) ** 2) / np.sum(residuals**2)
    cook = influence["cooks_distance"]
    heavy = cook.index[cook > scipy.stats.f.ppf(0.5, max(rank, 1), count - rank)]

    rows = {
        "linearity": Check(
            *("RESET", reset["F"], reset["p"]),
            "the residuals show no curve.",
            "the residuals curve with the prediction.",
            "Try smooths, BayesianLinear(formula='y ~ s(x)'), or DeepEnsemble().",
        ),
        "constant_variance": Check(
            *("Breusch-Pagan", pagan, scipy.stats.chi2.sf(pagan, small - 1)),
            "the noise is about equally large throughout.",
            "the size of the noise changes with the features.",
            "Try BayesianLinear(noise_formula='~ x') or DeepEnsemble(); cov_type='HC3' mends "
            "the tests.",
        ),
        "normality": Check(
            *("Jarque-Bera", bera, scipy.stats.chi2.sf(bera, 2)),
            "the residuals look normal.",
            f"the residuals are not normal (skew {skew:.2f}, excess kurtosis {excess:.2f}).",
            _shape_advice(y, skew, excess),
        ),
        "independence": Check(
            *(
                "Durbin-Watson",
                watson,
                2 * scipy.stats.norm.sf(abs(watson / 2 - 1) * len(y) ** 0.5),
            ),
            "neighbouring rows have unrelated residuals.",
            "neighbouring rows have related residuals.",
            "For groups, try BayesianLinear(formula='y ~ x + (1 | g)'); for a time series, "
            "cov_type='HAC'.",
        ),
        "influence": Check(
            *("Cook's distance", cook.max(), np.nan),
            "no single row decides the fit.",
            f"leaving out one of the rows {listing(heavy)} would change the fit markedly.",
            "Check those rows, or try BayesianGLM(family='student_t').",
            heavy.empty,
        ),
    }
    return Checks.of(rows)


def _shape_advice(y: Array, skew: float, excess: float) -> str:
    if np.isin(y, (0, 1)).all():
        return "The target is binary: try BayesianGLM(family='bernoulli')."
    if (y >= 0).all() and (y % 1 == 0).all() and np.median(y) < 50:
        return "The target looks like counts: try BayesianGLM(family='negative_binomial')."
    if (y > 0).all() and skew > 0.5:
        return "Try BayesianGLM(family='lognormal') or BayesianGLM(family='gamma')."
    return "Try BayesianGLM(family='student_t')." if excess > 0 else "Try DeepEnsemble()."
