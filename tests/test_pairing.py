"""Arguments hold the same rows, and named columns go by name, whatever library they come from."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import fastreg
from fastreg.sklearn import LinearRegression

i = np.arange(50.0)
FRAME = pd.DataFrame({"a": np.sin(i), "b": np.cos(i), "w": 1 + i % 3, "g": i // 5, "z": np.cos(i**3)})
FRAME["y"] = 1 + 2 * FRAME.a - 3 * FRAME.b + np.sin(i * i)
X, Y = FRAME[["a", "b"]], FRAME[["y", "z"]]
FIT = fastreg.fit(X, FRAME.y)
LATE, EARLY = FRAME[1:], FRAME[:-1]
THETA = np.ones(2)
ONE = fastreg.fit(FRAME.a, FRAME.y)

SHIFTED = {
    "fit": lambda: fastreg.fit(LATE.a, EARLY.y),
    "moments": lambda: fastreg.moments(LATE[["a"]], EARLY[["y"]]),
    "y and weights": lambda: fastreg.fit(LATE.a.to_numpy(), LATE.y, weights=EARLY.w),
    "y and cluster": lambda: fastreg.fit(LATE.a.to_numpy(), LATE.y, cluster=EARLY.g),
    "weights and cluster": lambda: fastreg.fit(i[1:], i[1:] ** 2, weights=LATE.w, cluster=EARLY.g),
    "a dict and y": lambda: fastreg.fit({"b": i[1:], "a": LATE.a}, EARLY.y),
    "within a dict": lambda: fastreg.lm("y ~ b + a", {"y": EARLY.y, "b": i[1:], "a": LATE.a}),
    "cost": lambda: fastreg.cost(THETA, LATE.a, EARLY.y),
    "gradient": lambda: fastreg.gradient(THETA, LATE.a, EARLY.y),
    "residuals": lambda: ONE.residuals(LATE.a, EARLY.y),
    "influence": lambda: ONE.influence(LATE.a, LATE.y, weights=EARLY.w),
    "interval": lambda: ONE.predict_interval(LATE, weights=EARLY.w),
    "interval of a dict": lambda: ONE.predict_interval({"a": LATE.a}, weights=EARLY.w),
    "interval by formula": lambda: fastreg.lm("y ~ a", FRAME).predict_interval(LATE, weights=EARLY.w),
    "plot": lambda: fastreg.plot.line(ONE, LATE.a, EARLY.y, ax=Figure().subplots()),
    "xarray": lambda: fastreg.fit(LATE.a.to_xarray(), EARLY.y.to_xarray()),
    "xarray and pandas": lambda: fastreg.fit(LATE[["a"]].to_xarray(), EARLY.y),
    "Dask in xarray": lambda: fastreg.fit(LATE.a.to_xarray().chunk(9), EARLY.y),
}


@pytest.mark.parametrize("call", SHIFTED)
def test_different_indexes_are_refused(call):
    with pytest.raises(ValueError, match=r"different indexes: .* label [01] where .* [01]\. .*to_numpy"):
        SHIFTED[call]()


@pytest.mark.parametrize(
    ("first", "second", "shown"),
    [
        ([0, np.nan, 2, 3], [0, np.nan, 2, 4], "3.0 where y has 4.0"),
        (list("abcd"), range(4), "'a' where y has 0"),
        (pd.MultiIndex.from_product([[0, 1], [0, 1]]), range(4), r"\(0, 0\) where y has 0"),
    ],
)
def test_the_first_label_that_differs_is_named(first, second, shown):
    with pytest.raises(ValueError, match=shown):
        fastreg.fit(pd.Series(i[:4], first), pd.Series(i[:4] ** 2, second))


@pytest.mark.parametrize("dtype", ["Int64", "int32[pyarrow]", float, "category"])
def test_the_same_labels_in_another_type_are_the_same_rows(dtype):
    y = FRAME.y.set_axis(FRAME.index.astype(dtype))
    assert_array_equal(fastreg.fit(X, y).params, FIT.params)


def test_the_estimators_pair_by_position():
    ours = LinearRegression().fit(LATE[["a"]], EARLY.y, EARLY.w[::-1])
    plain = fastreg.fit(LATE.a, EARLY.y.to_numpy(), weights=EARLY.w.to_numpy()[::-1])
    assert_allclose(ours.coef_, plain.coef)


def test_a_row_goes_by_its_labels():
    for row in (FRAME.iloc[3, ::-1], FRAME.iloc[3, ::-1].to_xarray()):
        assert_allclose(FIT.predict(row), FIT.predict(FRAME[3:4]))
        assert_allclose(ONE.predict(row), ONE.predict(FRAME[3:4]))
    with pytest.raises(ValueError, match="no column 'a' in the row"):
        FIT.predict(FRAME.iloc[3][["b", "w"]])
    row, weight = FRAME.iloc[3], FRAME.w[3:4]
    assert_allclose(FIT.predict_interval(row, weights=weight), FIT.predict_interval(FRAME[3:4], weights=1))


def test_a_lone_response_is_picked_by_name():
    expected = FIT.residuals(X, FRAME.y)
    assert_array_equal(FIT.residuals(FRAME, FRAME), expected)
    assert_array_equal(FIT.residuals(X, pd.DataFrame({"held out": FRAME.y})), expected)


@pytest.mark.parametrize(
    ("weights", "message"), [([1, 2], r"shape \(2,\).* 50 new rows"), (4 - i, r"weights\[5\] is -1")]
)
def test_bad_weights_for_new_rows(weights, message):
    with pytest.raises(ValueError, match=message):
        FIT.predict_interval(X, weights=weights)


def labelled(frame, across="column"):
    return xr.DataArray(frame, dims=("row", across))


@pytest.mark.parametrize("hold", [lambda array: array, lambda array: array.chunk(7)], ids=["memory", "dask"])
def test_data_arrays_go_by_dimension_and_label(hold):
    expected = fastreg.fit(X, Y)
    fit = fastreg.fit(hold(labelled(X).T), hold(labelled(Y, "response")))
    assert fit.names == expected.names
    assert_allclose(fit.params, expected.params)
    for new in (labelled(FRAME.iloc[:, ::-1]), labelled(X[["b", "a"]]).T, labelled(X[["b", "a"]][:2]).T):
        assert_allclose(fit.predict(hold(new)), expected.predict(X[: new.sizes["row"]]))
    swapped = hold(labelled(Y[["z", "y"]], "response").T)
    assert_allclose(fit.residuals(hold(labelled(X)), swapped), expected.residuals(X, Y))
    weights = hold(xr.DataArray(FRAME.w, dims="row"))
    assert_allclose(
        FIT.predict_interval(hold(labelled(X).T), weights=weights), FIT.predict_interval(X, weights=FRAME.w)
    )
    with pytest.raises(ValueError, match="no column 'b' in X"):
        fit.predict(hold(labelled(FRAME[["a", "w"]])))


def test_numbered_columns_are_told_from_numbered_rows():
    numbered = labelled(pd.DataFrame(X.to_numpy()))
    assert_allclose(fastreg.fit(numbered, FRAME.y).predict(numbered.T), FIT.predict(X))


def test_variables_along_different_dimensions_are_refused():
    data = xr.Dataset({"y": ("time", FRAME.y.to_numpy()), "a": ("place", FRAME.a.to_numpy())})
    with pytest.raises(ValueError, match=r"'a' runs along 'place'|'y' runs along 'time'"):
        fastreg.lm("y ~ a", data)
    with pytest.raises(ValueError, match="X runs along 'place', but y along 'time'"):
        fastreg.fit(data.a, data.y)


def test_masked_rows_and_numbers_predict_nan():
    masked = np.ma.masked_array(X.to_numpy(), np.outer(i == 3, [False, True]))
    assert_allclose(FIT.predict(masked[2]), FIT.predict(X[2:3]))
    assert_allclose(FIT.predict([masked[2], masked[3]]), [*FIT.predict(X[2:3]), np.nan])
    for new in (masked[3], list(masked[3]), {"a": masked[3, 0], "b": masked[3, 1]}):
        assert_array_equal(FIT.predict(new), [np.nan])
    assert_array_equal(FIT.predict_interval(masked[3]).lower, [np.nan])
    assert_array_equal(FIT.predict_interval(X[:1], weights=np.ma.masked).lower, [np.nan])
    for new in (masked[3, 1], np.ma.masked_array(5.0, mask=True)):
        assert_array_equal(ONE.predict(new), [np.nan])
    lazy = da.from_array(masked, (9, 1))
    assert_allclose(FIT.predict(lazy), FIT.predict(masked))
    assert_array_equal(FIT.predict(lazy[3]), [np.nan])
    assert masked.data[3, 1] == X.b[3]


@pytest.mark.parametrize("dtype", ["M8[ns]", "M8[s]", "M8[D]", "m8[ns]", "m8[h]", "?"])
def test_masked_values_keep_their_unit(dtype):
    values = (i.astype(int) % 7 * 1000).astype(dtype)
    fit = fastreg.lm("y ~ t", {"y": FRAME.y, "t": np.ma.masked_array(values, i == 3)})
    expected = fastreg.lm("y ~ t", {"y": FRAME.y[i != 3], "t": values[i != 3]})
    assert fit.names == expected.names
    assert_allclose(fit.params, expected.params)


@pytest.mark.parametrize("hold", [lambda ids: ids, list])
def test_masked_ids_keep_their_digits(hold):
    ids, kept = hold(np.ma.masked_array(2**60 + FRAME.g.to_numpy(int), i == 3)), FRAME[i != 3]
    fit = fastreg.fit(X, FRAME.y, cluster=ids, missing="drop")
    assert_allclose(fit.stderr, fastreg.fit(kept[["a", "b"]], kept.y, cluster=kept.g).stderr)
    fit = fastreg.lm("y ~ factor(id)", {"y": FRAME.y, "id": ids})
    assert_allclose(fit.params, fastreg.lm("y ~ factor(g)", kept).params)


def dictionary(labels, kind):
    encoded = pa.array(labels).dictionary_encode(null_encoding="encode")
    return pa.DictionaryArray.from_arrays(encoded.indices, pa.array(encoded.dictionary.to_pylist(), kind))


ARROW_LAYOUTS = {
    "whole": lambda make, labels: make(labels),
    "chunked": lambda make, labels: pa.chunked_array([make(labels[:7001]), make([]), make(labels[7001:])]),
    "sliced": lambda make, labels: make(["other", *labels])[1:],
}


@pytest.mark.parametrize("layout", ARROW_LAYOUTS)
@pytest.mark.parametrize("encode", [pa.array, dictionary])
@pytest.mark.parametrize("kind", ["string", "large_string", "string_view", "binary_view"])
def test_arrow_text_of_every_type(kind, encode, layout):
    rng, rows = np.random.default_rng(0), 17_000
    labels = rng.choice(np.array(["a", "b", "more than twelve bytes", None]), rows).tolist()
    y, kind = rng.normal(size=rows), getattr(pa, kind)()
    column = ARROW_LAYOUTS[layout](
        lambda part: encode(part, kind) if part else encode(["a"], kind)[:0],
        labels,
    )
    expected = fastreg.lm("y ~ g", pl.DataFrame({"y": y, "g": labels}))
    table = pa.table({"y": y, "g": column})
    for data in (table, {"y": y, "g": pd.Series(pd.arrays.ArrowExtensionArray(column))}):
        fit = fastreg.lm("y ~ g", data)
        assert_allclose(fit.params, expected.params)
        assert_array_equal(np.isnan(fit.predict(data)), [label is None for label in labels])
    x = np.arange(rows)
    assert_allclose(
        fastreg.fit(x, y, cluster=column, missing="drop").stderr,
        fastreg.fit(x, y, cluster=labels, missing="drop").stderr,
    )
