import datetime
from decimal import Decimal
from traceback import extract_tb

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastreg
from fastreg import lm


def table(rows=120, seed=0):
    rng = np.random.default_rng(seed)
    columns = {name: rng.uniform(1, 3, rows) for name in ("y", "a", "b", "c")}
    return pd.DataFrame(
        columns
        | {
            "f": rng.choice(list("pqr"), rows),
            "g": rng.choice(["u", "v"], rows),
            "n": rng.choice([4, 6, 10], rows),
        }
    )


DATA = table()


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("a*b*c", "a b c a:b a:c b:c a:b:c"),
        ("(a + b + c)^2 - a:c", "a b c a:b b:c"),
        ("b:a + a", "a b:a"),
        (". - f - g - n", "a b c"),
        ("f*g", "fq fr gv fq:gv fr:gv"),
        ("a:f", "a:fp a:fq a:fr"),
        ("a + a:f", "a a:fq a:fr"),
        ("f/a", "fq fr fp:a fq:a fr:a"),
        ("a %in% g", "a:gu a:gv"),
        ("0 + a + f + g", "- a fp fq fr gv"),
        ("f:g - 1", "- fp:gu fq:gu fr:gu fp:gv fq:gv fr:gv"),
        ("-1 + a + 1", "a"),
        ("1", ""),
        ("factor(n)", "factor(n)6 factor(n)10"),
        ("poly(a,2):g", "poly(a,_2)1:gu poly(a,_2)2:gu poly(a,_2)1:gv poly(a,_2)2:gv"),
        ("I(a**2/b-1e5)+I(a>2)", "I(a^2/b_-_1e+05) I(a_>_2)TRUE"),
        ("C(f, ref='r')", 'C(f,_ref_=_"r")p C(f,_ref_=_"r")q'),
        ("relevel(factor(n), 3)", "relevel(factor(n),_3)4 relevel(factor(n),_3)6"),
        ("a + offset(b)", "a"),
    ],
)
def test_terms_and_names_follow_r(formula, names):
    expected = [name.replace("_", " ") for name in names.split()]
    assert list(lm(f"y ~ {formula}", DATA).names) == (
        expected[1:] if names[:1] == "-" else ["(Intercept)", *expected]
    )


@pytest.mark.parametrize(
    ("expression", "values"),
    [
        ("I(-a^2 + 2^-b^2)", lambda d: -(d.a**2) + 2 ** -(d.b**2)),
        ("I(a - b - c / a * 2)", lambda d: d.a - d.b - d.c / d.a * 2),
        ("I(n %% 4 + n %/% 3)", lambda d: d.n % 4 + d.n // 3),
        ("log(a, base = 3)", lambda d: np.log(d.a) / np.log(3)),
        ("log1p(abs(log2(a) - log10(b)))", lambda d: np.log1p(abs(np.log2(d.a) - np.log10(d.b)))),
        ("sqrt(exp(a))", lambda d: np.exp(d.a / 2)),
        ("I((a > 2) * (a - 2))", lambda d: np.maximum(d.a - 2, 0)),
        ("I(f == 'q' | !g != 'u' & n >= 6)", lambda d: (d.f == "q") | ((d.g == "u") & (d.n >= 6))),
        ("I(n %in% c(4, 10))", lambda d: d.n != 6),
        ("scale(a)", lambda d: (d.a - d.a.mean()) / d.a.std()),
        ("scale(a, center = FALSE)", lambda d: d.a / np.sqrt((d.a**2).sum() / (len(d) - 1))),
        ("scale(scale(a, scale = F)^2)", lambda d: ((s := (d.a - d.a.mean()) ** 2) - s.mean()) / s.std()),
    ],
)
def test_expressions(expression, values):
    fit = lm(f"y ~ {expression}", DATA)
    expected = fastreg.fit(values(DATA), DATA.y)
    assert_allclose(fit.params, expected.params, rtol=1e-10)
    assert_allclose(fit.predict(DATA[:3]), expected.predict(values(DATA)[:3]))


def test_poly_is_orthonormal_and_remembers_its_basis():
    data = table(400_000).assign(a=lambda d: d.a**3 + 1e6)
    fit = lm("y ~ poly(a, 4)", data)
    Q, R = np.linalg.qr(np.vander(data.a - data.a.mean(), 5, increasing=True))
    basis = (Q * np.sign(R.diagonal()))[:, 1:]
    assert_allclose(fit.coef, basis.T @ data.y, rtol=1e-8)
    assert_allclose(fit.predict(data[:5]), data.y.mean() + basis[:5] @ fit.coef)
    assert_allclose(lm("y ~ poly(b, 2, raw = TRUE)", DATA).params, lm("y ~ b + I(b^2)", DATA).params)


TERMS = [
    "a",
    "b",
    "log(c)",
    "I(a^2)",
    "f",
    "g",
    "C(n)",
    "a:b",
    "a*f",
    "b*g",
    "f*g",
    "(a+b+c)^2",
    "f/c",
    "a*f*g",
    "c:g",
]


@pytest.mark.filterwarnings("ignore:Aliased")
@given(
    st.lists(st.sampled_from(TERMS), min_size=1, max_size=4, unique=True), st.booleans(), st.integers(0, 9)
)
def test_random_formulas_match_statsmodels(terms, intercept, seed):
    data = table(200, seed)
    data.loc[::17, "a"] = data.loc[5::31, "f"] = None
    formula = f"y ~ {' + '.join(terms)}{'' if intercept else ' - 1'}"
    fit, theirs = lm(formula, data), smf.ols(formula.replace("^", "**").replace("log", "np.log"), data).fit()
    assert (fit.nobs, fit.df_residual) == (theirs.nobs, theirs.df_resid)
    assert_allclose(fit.residuals(data), theirs.resid.reindex(data.index), atol=1e-9)


def test_responses_and_offsets():
    both = lm("cbind(log(y), twice = 2 * c) ~ a + offset(b)", DATA)
    plain = fastreg.fit(DATA.a, np.c_[np.log(DATA.y) - DATA.b, 2 * DATA.c - DATA.b])
    assert_allclose(both.stderr, plain.stderr)
    assert_allclose(both.predict(DATA), plain.predict(DATA.a) + DATA[["b"]].to_numpy())
    assert "Response twice:" in both.summary()


def test_awkward_names():
    data = {"my y": DATA.y, "Acid.Conc.": DATA.a, "class": DATA.n, "größe `x`": DATA.b}
    names = lm(r"`my y` ~ log(Acid.Conc.) + factor(class) + `größe \`x\``", data).names
    assert names[1:] == ("log(Acid.Conc.)", "factor(class)6", "factor(class)10", r"`größe \`x\``")


def test_integer_powers_do_not_overflow():
    x = (2000 * np.arange(50)).astype("i4")
    assert_allclose(lm("y ~ I(x^2)", {"x": x, "y": x.astype(float) ** 2}).params, [0, 1], atol=1e-15)


LIBRARIES = {
    "pandas": lambda frame: frame,
    "arrow-backed pandas": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "objects": lambda frame: frame.astype(object),
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": lambda frame: pa.concat_tables(
        [pa.table(frame.reset_index(drop=True))[:7], pa.table(frame)[7:]]
    ),
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_nullable_logical_and_date_columns(library):
    days = np.random.default_rng(0).integers(18_000, 19_000, len(DATA))
    seconds = days * 86_400 + np.arange(len(DATA)) ** 3
    numbers = DATA.assign(day=days, time=seconds, flag=DATA.a > 2, maybe=(DATA.b > 2) * 1.0).drop(
        [3, 4, 5, 6]
    )
    frame = DATA.assign(
        n=DATA.n.astype("Int64"),
        flag=DATA.a > 2,
        maybe=(DATA.b > 2).astype("boolean"),
        day=[datetime.date(1970, 1, 1) + datetime.timedelta(int(day)) for day in days],
        time=pd.to_datetime(seconds, unit="s", utc=True).tz_convert("Asia/Tokyo"),
    )
    frame.loc[3, "n"] = frame.loc[4, "maybe"] = frame.loc[5, "time"] = frame.loc[6, "f"] = None
    formula = "y ~ n + flag + maybe + day + time + f"
    fit = lm(formula, LIBRARIES[library](frame))
    assert fit.names[1:4] == ("n", "flagTRUE", "maybeTRUE")
    assert_allclose(fit.params, lm(formula, numbers).params, rtol=1e-10)
    assert "4 observations deleted" in fit.summary()


def test_a_date_keeps_its_unit_whatever_type_it_later_has():
    days = np.datetime64("2024-01-01") + np.arange(9)
    fit = lm("y ~ day + I(day > '2024-01-04')", {"day": days, "y": np.arange(9.0) ** 2})
    assert_allclose(fit.predict(pd.DataFrame({"day": days.astype("M8[ns]")})), fit.predict({"day": days}))


def test_times_of_different_kinds_do_not_mix_silently():
    naive = pd.date_range("2020-01-01", periods=9)
    data = pd.DataFrame({"y": np.arange(9.0) ** 2, "t": naive.tz_localize("Asia/Tokyo"), "day": naive.date})
    split = lm("y ~ I(t >= '2020-01-02 00:00+09:00')", data)
    assert split.intercept == pytest.approx(0)
    assert np.isnan(split.predict({"t": [None]})).all()
    for attempt in (
        lambda: lm("y ~ I(t >= '2020-01-02')", data),
        lambda: lm("y ~ t", data).predict({"t": naive}),
        lambda: lm("y ~ I(t - day)", data),
        lambda: fastreg.fit(data[["day"]], data.y),
    ):
        with pytest.raises(TypeError, match=r"zone|date"):
            attempt()


@pytest.mark.parametrize(
    "column", [np.float32([0.7, 1, 2]), pa.array(map(Decimal, ["0.70", "1.00", "2.00"]))]
)
def test_a_stored_value_equals_the_typed_one(column):
    assert_allclose(lm("y ~ I(x == 0.7)", {"y": [5, 1, 1], "x": column}).params, [1, 4])


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow", "objects"])
def test_long_ids_stay_distinct_beside_a_null(library):
    ids = pd.array([None, *(2**60 + DATA.index[1:] % 7)], "Int64")
    fit = lm("y ~ a", LIBRARIES[library](DATA.assign(id=ids)), cluster="id")
    assert_allclose(fit.stderr, lm("y ~ a", DATA.assign(id=DATA.index % 7)[1:], cluster="id").stderr)


@pytest.mark.parametrize("formula", ["y ~ k", "y ~ I(k == 6)", "y ~ factor(k) + flag"])
def test_categories_of_numbers_match_plain_numbers_and_their_csv(formula, tmp_path):
    plain = DATA.assign(k=DATA.n * 1.0, flag=DATA.a > 2)
    categorical = plain.astype({"k": "category", "flag": "category"})
    plain.to_csv(tmp_path / "data.csv")
    for fit in (lm(formula, categorical), lm(formula, plain)):
        assert_allclose(
            [fit.predict(categorical), fit.predict(tmp_path / "data.csv")], [fit.predict(plain)] * 2
        )


def test_a_frames_row_predicts_and_a_shuffled_series_is_refused():
    fit = lm("y ~ a + f", DATA)
    assert_allclose(fit.predict(DATA.iloc[3]), fit.predict(DATA[3:4]))
    with pytest.raises(ValueError, match="different orders"):
        lm("y ~ a", {"y": DATA.y, "a": DATA.a.sort_values()})


def test_moments_keep_their_formulas_intercept_and_offset():
    fit = lm("y ~ 0 + a", DATA)
    assert_allclose(fastreg.solve(fit.moments).params, fit.params)
    with pytest.raises(ValueError, match="different offsets"):
        fit.moments + lm("y ~ 0 + a + offset(b)", DATA).moments
    for other in ("I(y + 100) ~ a", "c ~ a + offset(b)"):
        with pytest.raises(ValueError, match="different responses"):
            lm("y ~ a + b", DATA).anova(lm(other, DATA))


def test_level_order():
    order = ["r", "unused", "p", "q"]
    for data in (
        DATA.assign(f=pd.Categorical(DATA.f, order)),
        pl.from_pandas(DATA).cast({"f": pl.Enum(order)}),
    ):
        assert lm("y ~ f", data).names[1:] == ("fp", "fq")
    assert lm("y ~ f", pl.from_pandas(DATA).cast({"f": pl.Categorical})).names[1:] == ("fq", "fr")
    assert lm("y ~ f", {"y": range(6), "f": ["b", "C", "a"] * 2}).names[1:] == ("fb", "fC")


def test_a_rare_level_counts_unless_its_rows_are_dropped():
    data = table(300_000)
    data.loc[[123_457, 299_999], "f"] = ["a rare one", "dropped"]
    data.loc[299_999, "y"] = np.nan
    fit = lm("y ~ f", data)
    assert fit.names[1:] == ("fp", "fq", "fr")
    assert fit.intercept == pytest.approx(data.y[123_457])


def test_undefined_values_are_dropped_with_a_warning():
    with pytest.warns(fastreg.FitWarning, match=r"sqrt\(a - 2\) is undefined"):
        assert lm("y ~ sqrt(a - 2)", DATA).moments.dropped == (DATA.a < 2).sum()


def test_moments_with_different_bases_do_not_add():
    halves = DATA[:60], DATA[60:]
    merged = fastreg.solve(sum(lm("y ~ a + f", half).moments for half in halves))
    assert_allclose(merged.predict(DATA), lm("y ~ a + f", DATA).predict(DATA))
    with pytest.raises(ValueError, match="learned different"):
        sum(lm("y ~ poly(a, 2)", half).moments for half in halves)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ A", "no column 'A'.*Did you mean 'a'"),
        ("y ~ factor(n > 0)", "only the level 'TRUE'"),
        ("y ~ C(f, ref='z')", "reference level.*'p', 'q', 'r'"),
        ("f ~ a", "'f' holds labels"),
        ("y ~ log(f)", "'f' holds labels"),
        ("y ~ log(n - 4)", r"'log\(n - 4\)' is -inf in row \d"),
        ("y ~ poly(n, 3)", "more distinct values"),
        ("y ~ np.log(a)", "Did you mean 'log'"),
        ("y ~ eval('1')", r"eval\(\), which formulas do not have"),
        ("y ~ log(a, raw = T)", r"the arguments are log\(x, base\)"),
        ("y ~ (a | f) + b", "absorbed keys after them"),
        ("y ~ 2 * a", r"inside I\(\)"),
        ("y ~ my column", "backquotes"),
        ("y ~ (a", r"where '\)' should be"),
        ("~ a", "needs a response"),
        ("y ~ " + "(" * 500 + "a" + ")" * 500, "nested more than"),
        ("y ~ " + "`\\" * 90_000, "a column or a number"),
        ("y ~ " + "/".join(f"I(a+{j})" for j in range(4900)), "more than 32 variables"),
        ("y ~ " + "a + " * 60_000 + "a", "longer than"),
        ("y ~ " + "*".join(f"I(a+{j})" for j in range(40)), "more than 10,000 terms"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_that_teach(formula, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lm(formula, DATA)


def test_errors_in_new_data():
    fit = lm("y ~ a + f", DATA)
    with pytest.raises(ValueError, match="'f' has the level 'z' in row 1"):
        fit.predict({"a": [1, 2], "f": ["p", "z"]})
    with pytest.raises(TypeError, match="'a' holds labels"):
        fit.predict({"a": ["1"], "f": ["p"]})
    assert np.isnan(fit.predict({"a": [1, None, 1], "f": [None, "p", "p"]})).tolist() == [True, True, False]
    with pytest.raises(ValueError, match=r"'f' is missing.*row 2"):
        lm("y ~ a + f", DATA.assign(f=DATA.f.mask(DATA.index == 2)), missing="raise")


def test_an_id_column_is_refused():
    with pytest.raises(ValueError, match="'id' takes the model past the limit of 10,000 columns"):
        lm("y ~ id", {"y": np.arange(200_000.0), "id": np.arange(200_000).astype(str)})


def test_a_thousand_terms():
    data = dict(
        zip(
            ["y", *(f"x{j}" for j in range(1000))],
            np.random.default_rng(0).normal(size=(1001, 3000)),
            strict=True,
        )
    )
    assert_allclose(lm("y ~ " + " + ".join(list(data)[1:]), data).params, lm("y ~ .", data).params)


PIECES = [
    *[
        "y",
        "a",
        "b",
        "f",
        "g",
        "n",
        ".",
        "0",
        "1",
        "2",
        "-1",
        "1e999",
        "'p'",
        "TRUE",
        "`a`",
        "~",
        "=",
        ",",
        "(",
        "(",
        ")",
        ")",
        "+",
        "+",
        "-",
        "*",
        ":",
        "^",
        "/",
        ">",
        "==",
        "&",
        "|",
        "!",
        "%in%",
        "%%",
    ],
    "\0",
]
FUNCTIONS = [
    "I",
    "log",
    "sqrt",
    "poly",
    "scale",
    "factor",
    "C",
    "relevel",
    "offset",
    "cbind",
    "c",
    "Treatment",
]
expressions = st.recursive(
    st.sampled_from(PIECES[:15]),
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from(PIECES[22:]), inner)
        | st.builds("{}({})".format, st.sampled_from([*FUNCTIONS, "", "-", "!"]), inner)
        | st.builds(
            "{}({}, {}{})".format,
            st.sampled_from(FUNCTIONS),
            inner,
            st.sampled_from(["", "ref=", "levels=", "raw=", "base=", "center="]),
            inner,
        )
    ),
    max_leaves=6,
)


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
@settings(max_examples=600)
@given(
    st.builds("{} ~ {}".format, st.just("y") | expressions, expressions)
    | st.lists(st.sampled_from(PIECES + FUNCTIONS)).map(" ".join)
)
def test_any_formula_gives_a_fit_or_a_clear_error(formula):
    try:
        fit = lm(formula, DATA)
    except (ValueError, TypeError) as error:
        assert raised_by_fastreg(error), error
    else:
        assert len(fit.predict(DATA)) == len(DATA)
        assert "Coefficients" in fit.summary()


def raised_by_fastreg(error):
    """As opposed to one that leaked from Python or NumPy."""
    last = extract_tb(error.__traceback__)[-1]
    return "fastreg" in last.filename and last.line.startswith("raise")
