"""However files spell or store a label, it means what it would in memory."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg
from fastreg.readers.files import FileStream, records
from fastreg.readers.files.common import Roles

ROWS = 24
X = np.sin(np.arange(ROWS) ** 2.0)
Y = X + np.cos(np.arange(ROWS) ** 3.0)
GROUPS = np.arange(ROWS) % 3
BIG = 10**19 * 3  # past 64 bits


@pytest.fixture(autouse=True, params=["one block", "many blocks"])
def blocks(request, monkeypatch):
    if request.param == "many blocks":
        monkeypatch.setattr(records, "SAMPLE_BYTES", 100)
        monkeypatch.setattr(records, "BLOCK_BYTES", 200)


def write(path, labels, start=0, separator=","):
    rows = [("y", "x", "g"), *zip(Y[start:], X[start:], labels, strict=False)]
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))
    return path


def assert_grouped(source, groups):
    """As clusters and as a factor, the labels in `source` divide the rows as `groups` does."""
    frame = {"y": Y, "x": X, "g": groups}
    clustered = fastreg.lm("y ~ x", source, cluster="g")
    expected = fastreg.lm("y ~ x", frame, cluster="g")
    assert_allclose(clustered.stderr, expected.stderr)
    assert_allclose(
        clustered.residuals(source)[~np.isnan(groups)], expected.residuals(frame)[~np.isnan(groups)]
    )
    fit, expected = fastreg.lm("y ~ x + factor(g)", source), fastreg.lm("y ~ x + factor(g)", frame)
    assert len(fit.names) == len(expected.names)
    assert_allclose(fit.predict(source), expected.predict(frame))
    return [name.removeprefix("factor(g)") for name in fit.names[2:]]


@pytest.mark.parametrize(
    ("first", "second", "levels"),
    [
        ("7 10 0", "7.0 10.0 -0.0", "7 10"),
        ("7 10 0", "007 +10 000", "7 10"),
        ("7 100000 0", "7e0 1e+05 0e0", "7 100000"),
        ("1.5 0.0001 -2", "1.50 1e-4 -2.0", "1e-04 1.5"),
        ("TRUE FALSE TRUE", "true false true", "TRUE"),
        (f"1 {2**53} {2**53 + 1}", f"1.0 {2**53}.0 0{2**53 + 1}", f"{2**53} {2**53 + 1}"),
        (f"1 {2**63} {2**63 + 1}", f"01 {2**63}.0 +{2**63 + 1}", f"{2**63} {2**63 + 1}"),
        (f"1 {BIG} {BIG + 1}", f"1e0 3e19 00{BIG + 1}.00", f"{BIG} {BIG + 1}"),
        (f"0.00001 {2**60} {2**60 + 1}", f"1e-5 {2**60}.0 {2**60 + 1}", f"{2**60 + 1} 1e-05"),
    ],
)
def test_spellings_agree_across_files(first, second, levels, tmp_path):
    a, b = write(tmp_path / "a.csv", first.split() * 4), write(tmp_path / "b.csv", second.split() * 4, 12)
    groups = GROUPS % 2 if "TRUE" in first else GROUPS
    assert assert_grouped(tmp_path, groups) == levels.split()
    fit = fastreg.lm("y ~ factor(g)", a)
    assert_array_equal(fit.predict(b), fit.predict(a))


@pytest.mark.parametrize("long", [2**53, -(2**62), 2**63, BIG, 10**400], ids=lambda long: str(long)[:22])
@pytest.mark.parametrize("separator", ",\t")
def test_long_ids_that_come_late_stay_apart(long, separator, tmp_path):
    groups = np.array([1, 2] * 8 + [3, 4] * 3 + [4, np.nan])
    path = write(tmp_path / "a.csv", [1, 2] * 8 + [long, long + 1] * 3 + [long + 1, "NA"], 0, separator)
    assert str(long + 1) in assert_grouped(path, groups)


@pytest.mark.parametrize("spellings", ["7 007", "7 7.0", "1.5 1.50", "TRUE true", f"{BIG} 0{BIG}"])
@pytest.mark.parametrize("options", [{"cluster": "g"}, {"se": "HC1"}], ids=["cluster", "factor"])
def test_two_spellings_in_one_file_merge_with_one_warning(spellings, options, tmp_path):
    early, late = spellings.split()
    other = "FALSE" if early == "TRUE" else "2"
    formula = "y ~ x" if "cluster" in options else "y ~ poly(x, 2) + factor(g)"
    with pytest.warns(fastreg.FitWarning, match=r"a\.csv, column 'g'") as caught:
        fit = fastreg.lm(formula, write(tmp_path / "a.csv", [early, other] * 11 + [late, other]), **options)
    [warning] = caught
    assert repr(early) in str(warning.message) and repr(late) in str(warning.message)
    expected = fastreg.lm(formula, write(tmp_path / "b.csv", [early, other] * 12), **options)
    assert_allclose(fit.stderr, expected.stderr)


@pytest.mark.parametrize("first", ["7", str(BIG)])
def test_one_word_anywhere_makes_plain_text(first, tmp_path):
    write(tmp_path / "a.csv", [first, f"00{first}"] * 6)
    write(tmp_path / "b.csv", [first] * 10 + ["x"] * 2, 12)
    assert assert_grouped(tmp_path, np.array([0, 1] * 6 + [0] * 10 + [2] * 2)) == [first, "x"]


def test_marks_for_missing_numbers_are_no_cluster(tmp_path):
    path = write(tmp_path / "a.csv", ["1", "2", "3", "."] * 6)
    assert assert_grouped(path, np.array([1, 2, 3, np.nan] * 6)) == ["2", "3"]


def test_times_that_differ_by_nanoseconds_stay_apart(tmp_path):
    path = write(tmp_path / "a.csv", [f"2024-01-01 10:00:00.00000000{group}" for group in GROUPS])
    assert len(assert_grouped(path, GROUPS)) == 2


@pytest.mark.parametrize(
    ("levels", "cells"),
    [(["007", "7", "a"], ["007", "7"]), (["007", "012"], ["007", "012"]), (["7", "8"], ["7.0", "08"])],
)
def test_text_levels_are_found_in_a_file_of_numbers(levels, cells, tmp_path):
    fit = fastreg.lm("y ~ g", {"y": Y, "g": np.resize(levels, ROWS)})
    assert_array_equal(fit.predict(write(tmp_path / "a.csv", cells)), fit.predict({"g": levels[:2]}))


def test_a_late_word_is_named_when_predicting(tmp_path):
    fit = fastreg.lm("y ~ g", {"y": Y, "g": ["7", "8"] * 12})
    with pytest.raises(ValueError, match=r"line 25.*'x'"):
        fit.predict(write(tmp_path / "a.csv", [7] * 23 + ["x"]))


def test_a_long_id_cannot_be_both_a_predictor_and_the_cluster(tmp_path):
    path = write(tmp_path / "a.csv", [BIG, BIG + 1] * 12)
    with pytest.raises(ValueError, match=r"line 2, column 'g'.*losing digits"):
        fastreg.lm("y ~ g", path, cluster="g")


def test_long_integers_arrive_exactly_wherever_they_stand(tmp_path):
    values = [1] * 20 + [2**53 + 1, 2**62 + 1]
    frames = FileStream(write(tmp_path / "a.csv", values), Roles({"g"})).frames(["g"])
    assert [value for frame in frames for value in frame.data["g"]] == values
    path = write(tmp_path / "b.csv", [2**60 + 1] * 20 + [0.5, 1e30])
    assert fastreg.lm("g ~ 1", path).params == pytest.approx((20 * 2**60 + 1e30) / 22)


@pytest.mark.parametrize(
    ("first", "second", "groups"),
    [
        (pl.Series([7, 10, 2]), pl.Series([7.0, 10.0, 2.0]), [0, 1, 2] * 2),
        (pl.Series([7, 2**60, 2**60 + 1]), pl.Series([7.0, 0.5, 0.5]), [0, 1, 2, 0, 3, 3]),
        (pl.Series([0.1, 1e-5, 2], dtype=pl.Float32), pl.Series([0.1, 1e-5, 2]), [0, 1, 2] * 2),
        (pl.Series([7.0, 1e16, 1e-5]), pl.Series([str(7), str(10**16), "1e-05"]), [0, 1, 2] * 2),
        (pl.Series([7, 8, 9]), pl.Series(["007", "8", "9"]), [0, 1, 2, 3, 1, 2]),
        (
            pl.Series(["7", "1.5", "2"]).cast(pl.Decimal(9, 2)),
            pl.Series([7, 1.5, 2], dtype=float),
            [0, 1, 2] * 2,
        ),
        (
            pl.Series([7, 2, 1]),
            pl.Series(["7", f"{BIG}", f"{BIG + 1}"]).cast(pl.Decimal(38, 0)),
            [0, 1, 2, 0, 3, 4],
        ),
        (
            pl.Series([1, 2, 3]).cast(pl.Datetime("ms")),
            (pl.Series([1, 2, 3]) * 1000).cast(pl.Datetime("us")),
            [0, 1, 2] * 2,
        ),
    ],
)
def test_parquet_types_agree_across_files(first, second, groups, tmp_path):
    for name, labels, rows in (("a", first, slice(12)), ("b", second, slice(12, None))):
        frame = pl.DataFrame({"y": Y[rows], "x": X[rows], "g": pl.concat([labels] * 4)})
        frame.write_parquet(tmp_path / f"{name}.parquet")
    assert len(assert_grouped(tmp_path, np.array(groups[:3] * 4 + groups[3:] * 4))) == max(groups)


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("index", [[], ["id"], ["id", "site"]], ids=str)
@pytest.mark.parametrize("zone", ["UTC", "+05:30"])
def test_parquet_from_pandas_fits_as_the_frame_does(ordered, index, zone, tmp_path):
    sizes = pd.Categorical.from_codes(GROUPS + 1, ["unused", "small", "medium", "large"], ordered)
    frame = pd.DataFrame({"y": Y, "x": X, "size": sizes, "dose": pd.Categorical([10, 2] * 12)})
    frame["when"] = pd.to_datetime(np.arange(ROWS) ** 2, unit="D", utc=True).tz_convert(zone)
    frame = frame.assign(id=np.arange(ROWS) ** 3, site=list("aaabbbcc") * 3)[frame.x > -0.9]
    frame = frame.set_index(index) if index else frame
    frame.to_parquet(path := tmp_path / "a.parquet", row_group_size=2)
    for formula in ("y ~ .", "y ~ size", "y ~ 1"):
        fit, expected = fastreg.lm(formula, path), fastreg.lm(formula, frame)
        assert fit.names == expected.names
        assert_allclose(fit.params, expected.params, rtol=1e-9)
        assert_allclose(fit.predict(frame), expected.predict(path), rtol=1e-9)
    assert fastreg.lm("y ~ id", path).names[1:] == ("id",)


def test_categories_keep_their_order_when_files_lack_some(tmp_path):
    for name, sizes in {"a": [], "b": ["small", "large"], "c": ["small", "medium", "large"]}.items():
        frame = pd.DataFrame({"y": Y[: len(sizes)], "g": pd.Categorical(sizes, pd.Index(sizes, dtype=str))})
        frame.to_parquet(tmp_path / f"{name}.parquet")
    assert fastreg.lm("y ~ g", tmp_path).names[1:] == ("gmedium", "glarge")
