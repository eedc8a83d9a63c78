import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastreg
from fastreg import plot
from tests.exact import problem


@pytest.fixture(autouse=True)
def draw_and_close():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def test_line_holds_the_others_at_their_means_and_draws_bands():
    X, y = problem(50, 3)
    fit, given = fastreg.fit(X, y), plt.subplots()[1]
    assert plot.line(fit, X, y, x="x2", ax=given) is given
    new = np.tile(X.mean(axis=0), (200, 1))
    new[:, 1] = given.lines[0].get_xdata()
    interval = fit.predict_interval(new)
    assert_allclose(
        [line.get_ydata() for line in given.lines], [interval.fit, interval.upper, interval.lower]
    )
    band = given.collections[1].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(fit.predict_interval(new, kind="confidence").upper.max())


def test_line_follows_a_formulas_curve():
    x = np.linspace(1, 5, 60)
    data = {"$x^{$": x, "g": ["a", "b"] * 30, "y": x**2 * np.tile([1, 3], 30) + np.sin(x * 99) / 1e6}
    ax = plot.line(fastreg.lm("y ~ g * I(`$x^{$`^2)", data), data, by=False, level=None)
    (curve,) = ax.lines
    assert_allclose(curve.get_ydata(), 2 * curve.get_xdata() ** 2, atol=1e-5)
    assert ax.get_xlabel() == "$x^{$"


def test_dates_get_a_date_axis():
    data = {"day": np.datetime64("2020-01-01T00") + np.arange(50) * 1000, "y": np.sin(np.arange(50))}
    ax = plot.line(fastreg.lm("y ~ day", data), data)
    assert "2022" in [label.get_text() for label in ax.get_xticklabels()]


@pytest.mark.parametrize("rows", [30, 400_000])
def test_diagnostics_show_every_row_and_number_the_outlier(rows):
    X, y = problem(rows, 2)
    y[17], y[3] = 1000, np.nan
    axes = plot.diagnostics(fastreg.fit(X, y, missing="drop"), X, y)
    assert [ax.get_title() for ax in axes.flat] == [
        "Residuals vs Fitted",
        "Normal Q-Q",
        "Scale-Location",
        "Residuals vs Leverage",
    ]
    assert all("17" in [text.get_text() for text in ax.texts] for ax in axes.flat)
    first = axes[0, 0]
    assert (
        first.images[0].get_array().sum() if first.images else len(first.collections[0].get_offsets())
    ) == rows - 1


def test_descent_draws_the_history():
    X, y = problem(50, 2)
    fit = fastreg.fit(X[:, 0], y, solver=fastreg.GradientDescent(0.05, 300))
    costs, contours = plot.descent(fit)
    assert_allclose(costs.lines[0].get_ydata(), fit.history.cost)
    assert_allclose(contours.lines[-3].get_xydata(), fit.history.params)
    assert (
        np.ptp([fastreg.cost(theta, X[:, 0], y) for theta in contours.lines[0].get_xydata()[::200]]) < 1e-10
    )
    assert plot.descent(fastreg.fit(X, y, solver=fastreg.GradientDescent())).get_ylabel() == "Cost"
    with pytest.raises(ValueError, match="GradientDescent"):
        plot.descent(fastreg.fit(X, y))
