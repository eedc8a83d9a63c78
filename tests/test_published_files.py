"""Files as people publish them, Arrow streams, and the command line in a pipeline."""

import io
import os
import sys
import threading

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import fastreg
from fastreg import Csv
from fastreg.cli import main
from fastreg.readers import arrow_stream

Y = [2.1, 3.9, 6.2, 7.8]


def rows(xs, form="{x},{y}", header="x,y\n"):
    return header + "".join(
        form.format(x=x, y=y, n=n) + "\n" for n, (x, y) in enumerate(zip(xs, Y, strict=True), 1)
    )


CLEAN = rows("1234")
SLOPES = {
    "spaces": (rows("1234", "{x} {y}", "x y\n"), {}, 1.94),
    "aligned": (rows("1234", "   {x}  \t {y} ", "   x      y\n"), {}, 1.94),
    "write.table": (rows("1234", '"row {n}" {x} {y}', '"x" "y"\n'), {}, 1.94),
    "write.table with tabs": (rows("1234", "{n}\t{x}\t{y}", "x\ty\n"), {}, 1.94),
    "a stray byte": (rows("1234", "{x},{y},café", "x,y,né\n").encode("latin-1"), {}, 1.94),
    "capitals": (rows("1234", header="X,Y\n"), {}, 1.94),
    "year first": (rows(["2024/01/03", "2024/1/4", "2024/01/05", "2024/01/06"]), {}, 1.94),
    "month names": (rows(["30 Jan 2024", "31 January 2024", "1-Feb-2024", '"Feb 2, 2024"']), {}, 1.94),
    "day first": (rows(["30/01/2020", "31/01/2020", "01/02/2020", "02/02/2020"]), {}, 1.94),
    "month first": (
        rows(["1/10/2020 9:00", "1/11/2020 9:00", "1/12/2020 9:00", "1/13/2020 9:00"]),
        {},
        1.94 / 86400,
    ),
    "months": (rows(["2020-01", "2020-02", "2020-03", "2020-04"]), {}, np.polyfit([0, 31, 60, 91], Y, 1)[0]),
    "dates": (rows([f"0{day}/02/2024" for day in "1234"]), {"dates": "dmy"}, 1.94),
    "a format": (rows([f"0{day}.02.24" for day in "1234"]), {"dates": "%d.%m.%y"}, 1.94),
    "money": (rows(["$0.5", "$1.5", "$2.5", "$3.5"]), {}, 1.94),
    "thousands": (rows(["999.50", '"1,000.50"', '"1,001.50"', '"1,002.50"']), {}, 1.94),
    "minus": (rows(["\u22122", "\u22121", "0", "1"]), {}, 1.94),
    "decimal": (rows(["999", '"1,000"', '"1,001"', '"1,002"']), {"decimal": "."}, 1.94),
    "encoding": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}, 1.94),
    "separator": (CLEAN.replace(",", ":"), {"separator": ":"}, 1.94),
    "header": ("x,y,z\n" + CLEAN, {"header": 2}, 1.94),
    "missing": (CLEAN + "5,***\n-99.0,1\n", {"missing": ["***", -99]}, 1.94),
    "rows": (CLEAN.replace("\n2", "\n\n2") + '\nSource: "ours\na,b,c\n', {"rows": 4}, 1.94),
}


@pytest.fixture
def save(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / name)

    return write


@pytest.mark.parametrize("name", SLOPES)
def test_a_form_gives_the_clean_answer(name, save):
    content, options, slope = SLOPES[name]
    fit = fastreg.lm("y ~ x", data := Csv(save(content), **options))
    assert_allclose(fit.coef, slope)
    assert fit.nobs == 4 and np.isfinite(fit.predict(data)[0])


@pytest.mark.parametrize("form", ["{x},{y}", "{x};{y}", " {x}  {y}"])
def test_no_header(form, save):
    fit = fastreg.lm("V2 ~ V1", save(rows("1234", form, "")))
    assert_allclose([fit.nobs, *fit.coef], [4, 1.94])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (rows(["a", "é", "a", "b"]).encode("latin-1"), "line 3.*encoding"),
        (rows([f"0{day}/02/2024" for day in "1234"]), "line 2.*day or its month first.*dates="),
        (CLEAN + "5,***\n", "line 6.*missing="),
        (CLEAN + "Source: ours\n", "line 6.*rows="),
        (CLEAN + "\na,b\n1,2\n", "line 7.*rows="),
        (rows("1234", "a,{x},{y}", "id,x,y\n") + "Total,10,20\n,,\n", "line 6.*total"),
        (rows("1234", "{x},{y},a", "x,y,id\n") + "10,20,Sum\nSource: ours,,\n", "line 6.*total"),
        (rows(["$1,100", "$2,250", "$3,300", "$4,900"]), "header has 2 fields"),
        (rows("1234", "2024-01-0{x} 10:00 {y}", "x y\n"), "header has 2 fields"),
        (rows("1234", "{x} {y} #{n}", "x y\n"), "header has 2 fields"),
        (rows("1234", '"${x},000",{y}'), "decimal="),
        (rows("1234", "1/1{x}/2024 9:00 AM,{y}"), "%p"),
        (rows(["$1", "€2", "$3", "$4"]), "formatted number"),
        (rows(["999", '"1,000"', '"1,001"', '"1,002"']), "decimal="),
        (CLEAN.replace(".", ","), "header has 2 fields"),
        (rows("1234", "{x},{y},{y}", "x,Y,Y\n"), "no column 'y'"),
    ],
)
def test_what_is_ambiguous_names_its_option(content, message, save):
    with pytest.raises(ValueError, match=message):
        fastreg.lm("y ~ x", save(content))


def test_na_among_codes(save):
    path = save(rows(["EU", "NA", "AS", "EU"]) + "NA,1\n")
    with pytest.warns(fastreg.FitWarning, match="NA in 2 rows.*missing=") as caught:
        assert fastreg.lm("y ~ x", path, se="HC0").nobs == 3
    fit = fastreg.lm("y ~ x", Csv(path, missing=[]))
    assert len(caught) == 1 and "xNA" in fit.names
    assert_allclose(fit.predict(path)[1], (3.9 + 1) / 2)


def test_what_differs_between_files_or_from_the_format(save):
    with pytest.raises(ValueError, match="one unit"):
        fastreg.lm("y ~ x", [save(rows("1234", "${x},{y}")), save(rows("1234", "€{x},{y}"), "other.csv")])
    with pytest.raises(ValueError, match="unknown form"):
        fastreg.lm("y ~ x", Csv(save(rows("1234", "0{x}/02/24,{y}")), dates="%d/%m/%Y"))


@pytest.mark.parametrize("twins", [("North", "north"), ("caf\u00e9", "cafe\u0301")])
def test_levels_that_look_alike(twins, save):
    with pytest.warns(fastreg.FitWarning, match="count as two"):
        assert fastreg.lm("y ~ x", save(rows([*twins, "south", "south"]))).rank == 3


def test_a_column_in_capitals_is_not_a_constant(save):
    assert_allclose(
        fastreg.lm("y ~ I(x * pi)", save(rows("1234", "{x},{y},5", "x,y,PI\n"))).coef, 1.94 / np.pi
    )


def test_many_small_files(save, tmp_path):
    for number in range(50):
        save(CLEAN if number != 20 else rows("1234", "{y},{x}", "y,x\n"), f"{number:02}.csv")
    fit = fastreg.lm("y ~ x", tmp_path)
    assert_allclose([fit.nobs, *fit.coef], [200, 1.94])
    save(CLEAN + "5,inf\n", "33.csv")
    with pytest.raises(ValueError, match=r"33\.csv, line 6"):
        fastreg.lm("y ~ x", tmp_path)


def test_hive_folders_and_parts_with_no_suffix(tmp_path):
    data = pl.DataFrame({"y": np.sin(np.arange(24)), "year": [9, 10, 12] * 8, "site": ["a b", "c/d"] * 12})
    data.write_parquet(tmp_path / "whole", partition_by=["year", "site"])
    for path in (tmp_path / "whole").rglob("*.parquet"):
        pl.read_parquet(path, hive_partitioning=False).select("y").write_parquet(path.with_suffix(""))
        path.unlink()
    found, expected = (fastreg.lm("y ~ year + site", each) for each in (tmp_path / "whole", data))
    assert found.by_name == pytest.approx(expected.by_name)


@pytest.mark.parametrize("held", [1, 1 << 20])
def test_an_arrow_stream_is_read_once(held, monkeypatch):
    monkeypatch.setattr(arrow_stream, "_HELD_BYTES", held)
    table = pa.table({"x": np.arange(40.0), "g": list("ab") * 20, "y": np.sin(np.arange(40))})
    fit = fastreg.lm("y ~ ns(x, 2) + g", table.to_reader(7), se="HC1")
    assert_allclose(fit.stderr, fastreg.lm("y ~ ns(x, 2) + g", table, se="HC1").stderr)
    assert fastreg.lm("y ~ g", table).update(table.to_reader(7)).nobs == 80


def test_a_pipeline(save, tmp_path, monkeypatch, capsys):
    model, out, pipe = (str(tmp_path / name) for name in ("model.json", "out.parquet", "pipe"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert main(["fit", "-", save(CLEAN), "y ~ ns(x, 2)", "--subset", "x > 0", "--save", model]) == 0
    first = capsys.readouterr().out
    assert main(["summary", model]) == 0 and capsys.readouterr().out == first
    os.mkfifo(pipe)
    threading.Thread(target=save, args=(CLEAN + "5,***\n", "pipe")).start()
    assert main(["update", model, pipe, "--na", "***", "--save", model]) == 0
    assert fastreg.load(model).nobs == 12 and capsys.readouterr().out
    new = save("id,x\n007,1\n=2+2,2\n\x1b[0m,3\n-5,4\nNA,\n", "new.csv")
    assert main(["predict", model, new, "--keep", "id"]) == 0
    assert [line.split(",")[0] for line in capsys.readouterr().out.split()] == [
        "id",
        "007",
        "'=2+2",
        "\\x1b[0m",
        "-5",
        "NA",
    ]
    assert main(["predict", model, new, "--keep", "id,x", "-o", out]) == 0
    assert pl.read_parquet(out).row(1)[:2] == ("=2+2", "2")
    assert_allclose(pl.read_parquet(out)["fit"], fastreg.load(model).predict(new))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"x,y\n1,oops\n")))
    assert main(["fit", "-", "y ~ x"]) == 1 and "standard input, line 2" in capsys.readouterr().err


def test_options_of_other_types_or_that_cannot_be_used(save):
    path = save(rows("1234", "0{x}/02/2024 10,{y}"))
    assert fastreg.lm("y ~ 1", Csv(path, rows=3.0, header=1.0)).nobs == 3
    with pytest.raises(ValueError, match="dates is"):
        fastreg.lm("y ~ x", Csv(path, dates="%d/%m/%Y %H"))
