"""A page about one fitted model: what it found, and how far to trust it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from uqreg import OLS, BayesianGLM, BayesianLinear, BayesianNonlinear, effects, plots
from uqreg.effects.marginal import overview
from uqreg.effects.model import FittedModel, canonical_order
from uqreg.estimator import Regressor
from uqreg.plots import checks
from uqreg.report.page import Section, panels, picture, render
from uqreg.report.tables import frame_table, number, score_table
from uqreg.scoring.metrics import summarise

_MOST_EFFECTS = 6
_MOST_ROWS = 2_000  # averaged over; more would change the effects by less than their errors
_CURVE_ROWS = 300  # each is predicted at every point of every curve
_SHUFFLED_CELLS = 40_000  # rows times features


def model_page(
    model: Regressor,
    frame: pd.DataFrame,
    notes: Sequence[str],
    comparison: pd.DataFrame,
    held_out: pd.DataFrame,
) -> str:
    """Build the page. `notes` tells how the model was chosen; `held_out` holds scored rows."""
    target, count = model.response_.name, len(frame)
    frame = frame.iloc[canonical_order(frame)[:_MOST_ROWS]]
    losses = effects.importance(model, frame[: max(_SHUFFLED_CELLS // frame.shape[1], 50)])
    ordinary = FittedModel.on(model, frame).ordinary_features
    influence = losses["log_lik_loss"][losses.index.isin(ordinary) & (losses["log_lik_loss"] > 0)]
    figure, (left, right) = panels(2, columns=2, height=3.6)
    plots.comparison(comparison, ax=left)
    if len(influence):
        plots.fit(model, frame, feature=influence.index[0], ax=right)
    caption = "Left: gains with two standard errors. Right: other features held at typical values."
    findings = [*notes, *_findings(target, summarise(held_out), influence)]
    scores = score_table("On held-out rows", comparison)
    sections = [Section("What the model found", findings, [scores], [picture(figure, caption)])]

    if len(strongest := influence.index[:_MOST_EFFECTS]):
        figure, axes = panels(len(strongest))
        for feature, ax in zip(strongest, axes, strict=True):
            plots.effect(model, frame[:_CURVE_ROWS], feature, ax=ax)
        rows = f"all {count:,} rows" if count <= _CURVE_ROWS else f"{_CURVE_ROWS} of the rows"
        caption = f"Averaged over {rows}, with 90% epistemic bands: associations, not causes."
        table = overview(model, frame, list(strongest), level=0.9, group_effects="average")
        tables = [frame_table(f"Average effects on {target}, with 90% intervals", table)]
        sections.append(Section("Effects", (), tables, [picture(figure, caption)]))

    if isinstance(model, OLS | BayesianLinear | BayesianGLM | BayesianNonlinear):
        table = model.summary().iloc[:200, :4]
        figure, (ax,) = panels(1, columns=1, height=1.2 + 0.22 * min(len(table), 30))
        plots.coefficients(model, ax=ax)
        drawn = picture(figure, "Each slope is per unit of its column, on the scale of the link.")
        sections.append(
            Section("Coefficients", (), [frame_table("With 95% intervals", table)], [drawn])
        )

    figure, axes = panels(4, columns=2)
    draws = checks.draw_calibration, checks.draw_pit, checks.draw_residuals, checks.draw_qq
    for draw, ax in zip(draws, axes, strict=True):
        draw(held_out, ax)
    caption = (
        "On held-out rows. A calibrated model follows the dashed lines, and nine residuals in ten "
        "lie in the shaded band."
    )
    sections.append(Section("Calibration", pictures=[picture(figure, caption)]))
    return render(f"A model of {target}", sections)


def _findings(target: str, scores: dict[str, float], influence: pd.Series) -> list[str]:
    share = scores["epistemic_std"] ** 2 / (
        scores["epistemic_std"] ** 2 + scores["aleatoric_std"] ** 2 + 1e-300
    )
    advice = (
        "so more rows would sharpen the predictions."
        if share > 0.2
        else "so better features would help more than more rows."
    )
    error = f"its predictions are off by {number(scores['rmse'], 3)} (RMSE), and "
    sentences = [
        f"On held-out rows, {error if np.isfinite(scores['rmse']) else ''}its 90% intervals hold "
        f"{scores['coverage_90']:.0%} of the values of {target}.",
        f"About {share:.0%} of the predictive variance comes from limited data and the rest is "
        f"noise, {advice}",
    ]
    if len(influence):
        sentences.append(f"The predictions depend most on {', '.join(influence.index[:3])}.")
    return sentences
