"""Dask collections and Polars queries give the right rows, in a known order, or an error."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import fastreg

ROWS = 400
rng = np.random.default_rng(0)
DATA = pd.DataFrame({"a": rng.normal(size=ROWS), "b": rng.normal(size=ROWS), "w": rng.uniform(1, 2, ROWS)})
DATA["y"] = 2 * DATA.a - DATA.b + rng.normal(size=ROWS)
DATA["id"], DATA["k"] = rng.permutation(ROWS), rng.integers(0, 12, ROWS)
DATA["site"] = "s" + DATA.k.astype(str)
AB = ["a", "b"]
FIT, BY_FORMULA = fastreg.fit(DATA[AB], DATA.y), fastreg.lm("y ~ a + b", DATA)
FULL = fastreg.fit(DATA[AB], DATA.y, weights=DATA.w, cluster=DATA.site)
COLLECT = "Collect the whole frame first"


@pytest.fixture(autouse=True)
def local_scheduler():
    with dask.config.set(scheduler="threads"):
        yield


def split(parts=4):
    return dd.from_pandas(DATA, npartitions=parts)


def assert_same(fit, expected):
    assert_allclose(fit.params, expected.params, rtol=1e-9)
    assert_allclose(fit.stderr, expected.stderr, rtol=1e-9)


def at_random(part):
    return part.sample(frac=1, ignore_index=True)


SHUFFLES = {
    "set_index": lambda frame: frame.set_index("k"),
    "shuffle": lambda frame: frame.shuffle("k"),
    "tasks": lambda frame: frame.shuffle("k", shuffle_method="tasks", ignore_index=True),
    "sort_values": lambda frame: frame.sort_values("k").reset_index(drop=True),
    "merge": lambda frame: frame.drop(columns="y").merge(split(3)[["id", "y"]], on="id"),
    "filtered merge": lambda frame: (lambda m: m[m.w > 0])(frame.merge(frame[["id"]], on="id")),
}


@pytest.mark.parametrize("shuffle", [*SHUFFLES.values(), lambda frame: frame.map_partitions(at_random)])
def test_arguments_from_one_frame_stay_together(shuffle):
    frame = shuffle(split())
    assert_same(fastreg.fit(frame[AB], frame.y, weights=frame.w * 1, cluster=frame.site), FULL)
    assert_allclose(fastreg.cost(FIT.params, frame[AB], frame.y), FIT.rss / (2 * ROWS))
    assert_same(fastreg.lm("y ~ a + b", frame.assign(w=frame.w * 1), weights="w", cluster="site"), FULL)


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_a_shuffled_frame_pairs_with_nothing_else(shuffle):
    frame = SHUFFLES[shuffle](split())
    y = frame.y.compute()
    for arguments in (
        (frame[AB], y),
        (frame[AB], y.to_numpy()),
        (frame[AB], dd.from_pandas(y, npartitions=4, sort=False)),
        (frame[AB], frame.y.values),
        (frame[AB].values, frame.y.values),
        (frame[AB].to_dask_array(lengths=True), y.to_numpy()),
        ({"a": frame.a, "b": frame.b}, y),
        (dd.from_delayed(frame[AB].to_delayed()), dd.from_delayed(frame.y.to_delayed())),
    ):
        with pytest.raises(ValueError, match=COLLECT):
            fastreg.fit(*arguments)
    with pytest.raises(ValueError, match=COLLECT):
        fastreg.lm("y ~ a", {"y": frame.y, "a": frame.a})


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_a_shuffled_frame_has_no_results_by_row_until_it_is_persisted(shuffle):
    frame = SHUFFLES[shuffle](split())
    for call in (
        lambda: FIT.predict(frame),
        lambda: FIT.predict(frame[AB].values),
        lambda: FIT.influence(frame, frame.y),
        lambda: BY_FORMULA.predict_interval(frame),
        lambda: BY_FORMULA.residuals(frame),
    ):
        with pytest.raises(ValueError, match=COLLECT):
            call()
    kept = frame.persist()
    assert_allclose(BY_FORMULA.residuals(kept), BY_FORMULA.residuals(kept.compute()))


@pytest.mark.parametrize(
    "query",
    [
        lambda frame: frame[frame.a > 0].assign(b=frame.b - frame.shuffle("k").b.mean()),
        lambda frame: frame.sort_values("id"),
        lambda frame: frame.sort_values(["k", "id"]),
        lambda frame: frame.set_index("id"),
        lambda frame: frame.merge(pd.DataFrame({"k": range(9)}), on="k"),
        lambda frame: frame.groupby("k")[["a", "b", "y"]].mean(),
        lambda frame: frame.repartition(npartitions=7),
    ],
)
def test_frames_with_a_fixed_order_give_results_by_row(query):
    frame = query(split())
    rows = frame.compute()
    assert_allclose(BY_FORMULA.predict(frame), FIT.predict(rows))
    assert_allclose(FIT.residuals(frame, rows.y), FIT.residuals(rows, rows.y))


def test_columns_of_one_shuffled_array_stay_together():
    array = split().shuffle("k")[["a", "b", "y"]].to_dask_array(lengths=True)
    assert_same(fastreg.fit(array[:, :2], array[:, 2]), FIT)
    array = da.from_array(DATA[["a", "b", "y"]].to_numpy(), (90, 3)).map_blocks(np.random.permutation)
    assert_same(fastreg.fit(array[:, :2], array[:, 2]), FIT)


HOLDERS = [
    lambda name: split(3)[name],
    lambda name: split(7)[name],
    lambda name: da.from_array(DATA[name].to_numpy(object if name == "site" else float), 110),
    lambda name: DATA[name],
    lambda name: DATA[name].to_numpy(),
    lambda name: pl.from_pandas(DATA[name]),
    lambda name: DATA[name].to_numpy().tolist(),
]


@pytest.mark.parametrize("first", range(len(HOLDERS)))
@pytest.mark.parametrize("step", [1, 2, 4])
def test_any_mix_of_ordered_arguments(first, step):
    names = (AB, "y", "w", "site")
    X, y, w, site = (HOLDERS[(first + step * at) % len(HOLDERS)](name) for at, name in enumerate(names))
    assert_same(fastreg.fit(X, y, weights=w, cluster=site), FULL)


def test_a_dict_goes_with_dask_arguments():
    columns = {"a": split().a, "b": DATA.b.tolist(), "unused": [1]}
    assert_allclose(FIT.residuals(columns, split(3).y), FIT.residuals(DATA, DATA.y))


def test_unrelated_frames_must_have_the_same_rows():
    backwards = dd.from_pandas(DATA[::-1], npartitions=4, sort=False)
    for y in (backwards.y, DATA.y[::-1], DATA.y[::-1].to_xarray().chunk(70)):
        with pytest.raises(ValueError, match="different indexes"):
            fastreg.fit(split()[AB], y)
    with pytest.raises(ValueError, match="different orders"):
        FIT.predict_interval(split(), weights=backwards.w)
    with pytest.raises(ValueError, match="X has 400 rows, but weights has 399"):
        fastreg.fit(split()[AB], split().y, weights=DATA.w[1:])
    with pytest.raises(ValueError, match=r"partition X has \d+ rows, but y has 100"):
        fastreg.fit(split()[split().a > 0][AB], split().y)


def test_dask_columns_go_by_name():
    both = fastreg.fit(split()[AB], split()[["y", "w"]])
    assert both.names == FIT.names
    assert_allclose(FIT.predict(split()[["b", "site", "a"]]), FIT.predict(DATA))
    assert_allclose(both.residuals(split(), split()[["w", "y"]]), both.residuals(DATA, DATA))
    assert_allclose(both.residuals(DATA.iloc[:, ::-1], split()), both.residuals(DATA, DATA))
    with pytest.raises(ValueError, match="no column 'b'"):
        FIT.predict(split()[["a", "w"]])


def test_errors_name_the_partition():
    frame = dd.from_pandas(DATA.assign(b=DATA.b.mask(DATA.index == 205)), npartitions=4)
    with pytest.raises(ValueError, match=r"column 'b' of X is missing .* partition 2, row 5"):
        fastreg.fit(frame[AB], frame.y)


@pytest.mark.parametrize(
    "change",
    [
        lambda block: np.hstack([block, block**2]),
        lambda block: block[:, :1],
        lambda block: block[1:],
        lambda block: np.vstack([block, block]),
    ],
)
@pytest.mark.parametrize("chunks", [(100, 2), (70, 2)])
def test_blocks_must_have_their_declared_shape(change, chunks):
    X = da.from_array(DATA[AB].to_numpy(), chunks).map_blocks(change, dtype=float)
    y = da.from_array(DATA.y.to_numpy(), 100)
    for call in (
        lambda: fastreg.fit(X, y),
        lambda: fastreg.fit(y, X),
        lambda: fastreg.gradient(FIT.params, X, DATA.y),
        lambda: FIT.predict(X),
    ):
        with pytest.raises(ValueError, match=r"Block .* has shape .* declares .* chunks="):
            call()


def test_partitions_must_have_their_declared_columns():
    frame = split()
    wide = frame.map_partitions(lambda part: part[AB], meta=(None, float), enforce_metadata=False)
    with pytest.raises(ValueError, match="X has 2 columns, but Dask declares 1"):
        fastreg.fit(wide, frame.y)


def test_empty_partitions_and_no_rows():
    frame, kept = dd.from_pandas(DATA.assign(row=DATA.index), npartitions=4), DATA[250:]
    late = frame[frame.row >= 250]
    expected = fastreg.fit(kept[AB], kept.y)
    for y in (late.y, kept.y, late.y.values):
        assert_same(fastreg.fit(late[AB], y), expected)
    none = frame[frame.a > 99]
    for y in (none.y, np.empty(0)):
        with pytest.raises(ValueError, match="no rows"):
            fastreg.fit(none[AB], y)


def test_small_parquet_files_with_mixed_types(tmp_path):
    data = DATA.astype({"a": "f4", "b": "f4"}).assign(stamp=2**60 + DATA.id, unused=0.0)
    data["total"] = data.a + data.b
    for part in range(8):
        data[part * 50 :][:50].to_parquet(tmp_path / f"{part}.parquet")
    frame, columns = dd.read_parquet(tmp_path), ["a", "b", "stamp"]
    expected = fastreg.fit(data[columns], data.y, cluster=data.site)
    for y in (frame.y, data.y, dd.read_parquet(tmp_path, columns=["y"]).y):
        assert_same(fastreg.fit(frame[columns], y, cluster=frame.site), expected)
    assert_allclose(expected.predict(frame), expected.predict(data))
    with pytest.warns(fastreg.FitWarning, match="total"):
        fit = fastreg.fit(frame[[*columns, "total"]], frame.y)
    assert_allclose(fit.params[:-1], expected.params)


QUERY = pl.from_pandas(DATA).lazy()
SITES = pl.LazyFrame({"k": range(12), "size": range(12)})
MEANS = pl.col("a", "b", "y").mean()


@pytest.mark.parametrize(
    ("query", "step"),
    [
        (QUERY.group_by("k").agg(MEANS), "group_by"),
        (QUERY.group_by("k").map_groups(lambda group: group, QUERY.collect_schema()), "group_by"),
        (QUERY.unique("k").filter(pl.col("a") > 0).with_columns(b=pl.col("a") ** 2), "unique"),
        (QUERY.select(pl.col("a", "b", "y").unique()), "unique"),
        (QUERY.join(SITES, on="k", how="left"), "join"),
        (QUERY.unique().join(SITES, on="k", maintain_order="left"), "unique"),
        (pl.concat([QUERY, QUERY.unique()]), "unique"),
        (QUERY.unique().map_batches(lambda frame: frame), "unique"),
        (QUERY.join(SITES, on="k").sort("k"), "join, sorted with ties"),
    ],
)
def test_a_query_with_no_order_fits_but_has_no_results_by_row(query, step):
    for call in (BY_FORMULA.predict, BY_FORMULA.residuals, BY_FORMULA.influence):
        with pytest.raises(ValueError, match=rf"query's {step}.* \.collect\(\) first"):
            call(query)
    assert fastreg.lm("y ~ a", query).nobs > 0


@pytest.mark.parametrize(
    "query",
    [
        QUERY.filter(pl.col("a") > 0).with_columns(b=pl.col("b").mean().over("k")),
        QUERY.with_columns(pl.col("a").map_batches(lambda column: column, pl.Float64)),
        QUERY.sort("id"),
        QUERY.sort("k", maintain_order=True),
        QUERY.select(pl.col("a", "b", "y").max()),
        QUERY.group_by("k", maintain_order=True).agg(MEANS),
        QUERY.group_by("k").agg(MEANS).sort("k"),
        QUERY.group_by("k").agg(MEANS).sort("k").drop("k"),
        QUERY.sort("id").group_by_dynamic("id", every="10i").agg(MEANS),
        QUERY.unique("k", keep="first", maintain_order=True),
        QUERY.join(SITES.unique(), on="k", maintain_order="left"),
        QUERY.join(SITES, on="k").sort("k", "id"),
        QUERY.sort("id").join_asof(SITES.rename({"k": "id"}), on="id"),
        pl.concat([QUERY, QUERY]),
    ],
)
def test_ordered_queries_give_results_by_row(query):
    assert_allclose(BY_FORMULA.residuals(query), BY_FORMULA.residuals(query.collect()))
