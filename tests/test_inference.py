import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import fastreg
from tests.exact import problem
from tests.reference import DATA, needs_data, read_json

CASES = read_json("r_lm/expected.json").get("cases", {})
pytestmark = pytest.mark.filterwarnings("ignore:Aliased")


def same(found, expected, floor=0.0):
    """To 1e-8 relative. `floor` is for values that are zero but for R's rounding."""
    assert_allclose(found, np.array(expected, float), rtol=1e-8, atol=floor)


@needs_data
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("library", ["pandas", "polars", "arrow", "dict", "file"])
def test_everything_that_r_gives(name, library):
    case = CASES[name]
    frame = pd.read_csv(DATA / "r_lm" / case["csv"])
    convert = {"polars": pl.from_pandas, "arrow": pa.table, "dict": lambda f: f.to_dict("list")}.get(
        library, pd.DataFrame
    )
    data = DATA / "r_lm" / case["csv"] if library == "file" else convert(frame)
    fit = fastreg.lm(case["formula"], data, weights=case["weights"])

    coefficients, table = case["coefficients"], fit.table()
    assert (list(fit.names), fit.aliased.tolist()) == (coefficients["names"], coefficients["aliased"])
    assert (fit.nobs, fit.rank, fit.df_residual) == (case["nobs"], case["rank"], case["df_residual"])
    for ours, theirs in (("estimate", "estimate"), ("stderr", "se"), ("t", "t"), ("p", "p")):
        same(table[ours], coefficients[theirs])
    same([fit.sigma, fit.r2, fit.adj_r2], [case["sigma"], case["r_squared"], case["adj_r_squared"]])
    same([fit.fvalue, fit.f_pvalue], [case["f"]["value"], case["f"]["p"]])
    assert f"on {case['f']['df1']} and {case['f']['df2']} DF" in fit.summary()
    same([fit.loglik, fit.aic, fit.bic], [case["loglik"], case["aic"], case["bic"]])
    same(fit.confint().T, [case["confint"]["lower"], case["confint"]["upper"]])

    predictions = case["predictions"]
    new = pd.DataFrame(predictions["rows"])
    same(fit.predict(convert(new)), predictions["fit"], 1e-14)
    for key, options in (
        ("confidence", {"kind": "confidence"}),
        ("prediction", {"weights": 1}),
        ("prediction_weighted", {"weights": new.get(case["weights"])}),
    ):
        if predictions[key]:
            interval = fit.predict_interval(convert(new), **options)
            same([interval.lower, interval.upper], [predictions[key]["lower"], predictions[key]["upper"]])

    for values, key in zip(fit.influence(data), ("hat", "std_residual", "cooks_distance"), strict=True):
        assert len(values) == case["n_rows"]
        same(values[case["influence"]["rows"]], case["influence"][key], 1e-13)
    anova = fit.anova()
    assert anova["term"] == case["anova"]["terms"]
    for key in ("df", "sum_sq", "mean_sq", "f", "p"):
        same(anova[key], case["anova"][key])
    for kind, errors in case["robust_se"].items():
        same(fastreg.lm(case["formula"], data, weights=case["weights"], se=kind).stderr, errors)
    if case["cluster"]:
        same(
            fastreg.lm(case["formula"], data, cluster=case["cluster"]["column"]).stderr, case["cluster"]["se"]
        )


@pytest.mark.parametrize("kind", ["HC0", "HC1", "HC2", "HC3", "cluster"])
@pytest.mark.parametrize("rows", [60, 300_000])
@pytest.mark.parametrize("constant", ["intercept", "by hand", "none"])
def test_robust_errors_match_statsmodels(kind, rows, constant):
    X, Y = problem(rows, 3, responses=2)
    rng = np.random.default_rng(1)
    w, groups = rng.uniform(0.5, 2, rows), rng.integers(0, rows // 5, rows) * 1_000_003
    A = X if constant == "none" else sm.add_constant(X)
    options = {"cluster": groups} if kind == "cluster" else {"se": kind}
    fit = fastreg.fit(
        X if constant == "intercept" else A, Y, weights=w, intercept=constant == "intercept", **options
    )
    extra = {"cov_kwds": {"groups": groups}} if kind == "cluster" else {}
    theirs = sm.WLS(Y[:, 1], A, w).fit(cov_type=kind, use_t=True, **extra)
    assert_allclose(fit.cov[..., 1], theirs.cov_params(), rtol=1e-8)
    assert_allclose(fit.pvalues[:, 1], theirs.pvalues, rtol=1e-7)
    assert_allclose(fit.fvalue[1], theirs.fvalue, rtol=1e-8)
    interval = fit.predict_interval((X if constant == "intercept" else A)[:4], kind="confidence")
    quantile = (fit.confint()[0, 1, 1] - fit.params[0, 1]) / fit.stderr[0, 1]
    assert_allclose(
        (interval.upper - interval.fit)[:, 1] / quantile, theirs.get_prediction(A[:4]).se_mean, rtol=1e-8
    )


def test_the_second_pass_keeps_its_digits_on_timestamps():
    steps, y = np.arange(200), np.sin(np.arange(200.0) ** 2)
    stamps = 1_700_000_000_000_000_000 + steps
    far, near = fastreg.fit(stamps, y, se="HC3"), fastreg.fit(steps, y, se="HC3")
    assert_allclose(far.stderr[1], near.stderr[1], rtol=1e-12)
    assert_allclose(far.influence(stamps, y), near.influence(steps, y), rtol=1e-9)
    assert_allclose(far.predict_interval(stamps), near.predict_interval(steps), atol=1e-12)


def test_a_quiet_groups_robust_error_keeps_its_digits():
    noisy = np.arange(100_000) % 2
    y = np.random.default_rng(0).normal(size=len(noisy)) * np.where(noisy, 1, 1e-8)
    assert_allclose(fastreg.fit(noisy, y, se="HC0").stderr[0], y[::2].std() / np.sqrt(50_000), rtol=1e-6)


def test_prediction_limits_after_a_weighted_fit_assume_weight_one_and_say_so():
    X, y = problem(30, 1)
    fit = fastreg.fit(X, y, weights=np.full(30, 1000))
    assert_allclose(fit.predict_interval(X, weights=1000), fastreg.fit(X, y).predict_interval(X))
    with pytest.warns(fastreg.FitWarning, match="weight 1"):
        assert_allclose(fit.predict_interval(X), fit.predict_interval(X, weights=1))


def test_dropped_rows_leave_gaps_and_no_clusters():
    X, y = problem(40, 2)
    groups, w = np.array(list("abcd") * 10, object), np.ones(40)
    y[3], groups[5], groups[3], groups[9], w[9] = np.nan, None, "gone", "weightless", 0
    used = ~np.isin(np.arange(40), [3, 5, 9])
    fit = fastreg.fit(X, y, weights=w, cluster=groups, missing="drop")
    assert_allclose(fit.stderr, fastreg.fit(X[used], y[used], cluster=groups[used]).stderr)
    assert "clustered in 4 groups" in fit.summary()
    assert np.flatnonzero(np.isnan(fit.residuals(X, y))).tolist() == [3]
    assert np.flatnonzero(np.isnan(fit.influence(X, y, weights=w).leverage)).tolist() == [3, 9]
    with pytest.raises(ValueError, match="same weights"):
        fit.influence(X, y)
    with pytest.raises(ValueError, match="cluster is missing in row 5"):
        fastreg.fit(X, X[:, 0] ** 2, cluster=groups)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"se": "HC9"}, "se is 'HC9'"),
        ({"se": "HC3", "cluster": range(9)}, "cannot be clustered"),
        ({"cluster": [1] * 9}, "only one"),
    ],
)
def test_bad_robust_options(options, message):
    with pytest.raises(ValueError, match=message):
        fastreg.fit(*problem(9, 2), **options)


def test_nested_anova_and_contrast_match_statsmodels():
    X, y = problem(50, 4)
    larger, smaller = fastreg.fit(X, y), fastreg.fit(X[:, :2], y)
    theirs = sm.OLS(y, sm.add_constant(X)).fit()
    table = larger.anova(smaller)
    assert_allclose(
        [table[key][1] for key in ("f", "p", "df")],
        theirs.compare_f_test(sm.OLS(y, sm.add_constant(X[:, :2])).fit()),
    )
    test = theirs.t_test([0, 1, 0, -1, 0])
    expected = [test.effect[0], test.sd[0, 0], test.tvalue[0, 0], test.pvalue, *test.conf_int()[0]]
    assert_allclose(larger.contrast({"x1": 1, "x3": -1}), expected)
    for other, message in (
        (larger, "not nested"),
        (fastreg.fit(X[1:, :2], y[1:]), "50 and 49"),
        (fastreg.fit(X[:, :2], 2 * y), "different"),
    ):
        with pytest.raises(ValueError, match=message):
            larger.anova(other)
    with pytest.raises(ValueError, match="Did you mean 'x1'"):
        larger.contrast({"X1": 1})


def test_the_summary_is_laid_out_as_in_r():
    data = {"x": [1, 2, 3, 4, 5, 6], "y": [1, 1, 1, 1, 1, 1], "z": [1, 3, 5, 6, 8, None]}
    assert fastreg.lm("z ~ x + y", data).summary().splitlines() == [
        "Call:",
        "lm(formula = z ~ x + y)",
        "",
        "Coefficients: (1 not defined because of singularities)",
        "            Estimate Std. Error t value Pr(>|t|)",
        "(Intercept)  -0.5000     0.3317  -1.508    0.229",
        "x             1.7000     0.1000  17.000 0.000443 ***",
        "y                 NA         NA      NA       NA",
        "---",
        "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1",
        "",
        "Residual standard error: 0.3162 on 3 degrees of freedom",
        "  (1 observation deleted due to missingness)",
        "Multiple R-squared: 0.9897,  Adjusted R-squared: 0.9863",
        "F-statistic: 289 on 1 and 3 DF,  p-value: 0.0004433",
    ]


def test_names_stay_text_and_tables_suit_any_library():
    X, Y = problem(20, 1, responses=2)
    fit = fastreg.fit({"<script>\x1b[2J": X[:, 0]}, Y)
    for shown in (fit.summary(), fit.table(), fit.anova()):
        assert "&lt;script&gt;" in shown._repr_html_() and "<script>" not in shown._repr_html_()
        assert "\x1b" not in repr(shown) + repr(fit)
    assert (
        pd.DataFrame(fit.table()).shape
        == pl.DataFrame(fit.table()).shape
        == pa.table(fit.table()).shape
        == (4, 8)
    )
