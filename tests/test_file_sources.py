"""Files and queries give every row once, as it was meant, or say why not."""

import bz2
import gzip
import os
import subprocess
import sys

import polars as pl
import pytest

import fastreg
from fastreg.readers.files import records

TEXT = "y,x\n1,1\n3,2\n4,3\n"
FRAME = pl.read_csv(TEXT.encode())


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(*names):
        for path in map(tmp_path.joinpath, names):
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.suffix in (".parquet", ".parq", ".pq"):
                FRAME.write_parquet(path)
            else:
                pack = {".gz": gzip.compress, ".bz2": bz2.compress}.get(path.suffix, bytes)
                path.write_bytes(pack(TEXT.encode()))

    return write


@pytest.mark.parametrize(
    ("names", "source", "files"),
    [
        ("1.parquet 2.parq 3.pq", ".", 3),
        ("a.csv b.csv.gz c/a.csv README.txt model.json _SUCCESS", ".", 3),
        ("a.txt b.dat README.md", ".", 2),
        ("a.parquet b.parquet/0.parquet b.parquet/1.parquet", "*.parquet", 3),
        ("a/b/c.csv", "**/**/*.csv", 1),
        ("t/_delta_log/0.json t/a.parquet", "t/a.parquet", 1),
    ],
)
def test_every_file_is_read_once(save, names, source, files):
    save(*names.split())
    assert fastreg.lm("y ~ x", source).nobs == 3 * files


@pytest.mark.parametrize(
    ("names", "source", "message"),
    [
        ("a.csv b.csv.bz2", ".", r"b\.csv\.bz2 may hold rows"),
        ("a.csv b.txt", ".", r"b\.txt may hold rows"),
        ("a.parquet part-1", ".", "part-1 may hold rows"),
        ("a.csv b.csv.bz2", "*.csv*", r"b\.csv\.bz2"),
        ("a.csv a.csv.gz", ".", r"a\.csv\.gz looks like a copy"),
        ("a.csv a.csv.gz", "a*", r"a\.csv\.gz looks like a copy"),
        ("a.csv", ["a.csv", "./a.csv"], r"a\.csv are the same file"),
        ("a.csv b.csv", ["*.csv", "b.csv"], r"b\.csv are the same file"),
        *(
            ("t/_delta_log/0.json t/p=1/a.parquet t/p=1/b.parquet", source, r"polars\.scan_delta")
            for source in (".", "t", "t/p=1", "t/*/*.parquet", ["t/p=1/a.parquet", "t/p=1/b.parquet"])
        ),
        ("t/metadata/v1.metadata.json t/metadata/s.avro t/data/a.parquet", "t", r"polars\.scan_iceberg"),
        ("t/metadata/v1.metadata.json t/data/a.parquet", "t/data", r"polars\.scan_iceberg"),
        ("t/.hoodie/hoodie.properties t/a.parquet", "t/*.parquet", "Hudi"),
    ],
)
def test_rows_that_would_be_lost_or_doubled_are_an_error(save, names, source, message):
    save(*names.split())
    with pytest.raises(ValueError, match=message):
        fastreg.lm("y ~ x", source)


@pytest.mark.skipif(os.name != "posix", reason="links need privileges")
@pytest.mark.parametrize(
    ("link", "target", "message"),
    [
        (os.symlink, "a.csv", "same file"),
        (os.link, "a.csv", "same file"),
        (os.symlink, "gone.csv", "broken link"),
        (os.symlink, ".", "same folder"),
    ],
)
@pytest.mark.parametrize("source", [".", "*.csv"])
def test_links(save, link, target, message, source):
    save("a.csv")
    link(target, "b.csv")
    with pytest.raises(ValueError, match=rf"b\.csv .*{message}"):
        fastreg.lm("y ~ x", source)


@pytest.mark.parametrize(
    ("separator", "value", "unused"),
    [
        (";", "1,100", "a"),
        (";", "1,100", "2,5"),
        (";", "1,100", "2.5"),
        (";", "1.100", "2.5"),
        ("\t", "1.100", "a"),
    ],
)
@pytest.mark.parametrize("repeats", [1, 40_000])
def test_a_guessed_decimal_mark_is_one_warning(separator, value, unused, repeats, tmp_path):
    text = "x;y;z\n" + f"900;900;{unused}\n" * repeats + f"{value};1100;{unused}\n900;900;{unused}\n"
    (path := tmp_path / "a.csv").write_text(text.replace(";", separator))
    message = rf"line {repeats + 2}, column 'x': '{value}' is ambiguous, and was read as 1\.1, not 1100"
    with pytest.warns(fastreg.FitWarning, match=message) as caught:
        fit = fastreg.lm("y ~ x", path, se="HC0")
    assert len(caught) == 1
    assert fit.coef == pytest.approx(200 / (1.1 - 900))
    with pytest.warns(fastreg.FitWarning, match=message):
        fit.predict(path)


def test_later_rows_confirm_or_refute_a_guessed_mark(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "SAMPLE_BYTES", 40)
    monkeypatch.setattr(records, "BLOCK_BYTES", 40)
    path, start = tmp_path / "a.csv", "x;y\n1,100;1,100\n" + "2;2\n" * 40
    path.write_text(start + "2,5;2,5\n")
    assert fastreg.lm("y ~ x", path).coef == pytest.approx(1)
    path.write_text(start + "2.5;2.5\n")
    with pytest.raises(ValueError, match=r"line 2, column 'x': '1,100' is ambiguous, as other rows"):
        fastreg.lm("y ~ x", path)


def test_labels_do_not_decide_the_decimal_mark(tmp_path):
    (path := tmp_path / "a.csv").write_text("x;y;g\n1;2;1.1\n2;4;1.10\n2,5;5;1.2\n4;8;1.2\n")
    assert fastreg.lm("y ~ x", path, cluster="g").coef == pytest.approx(2)


def test_polars_that_hides_late_errors_is_refused_only_for_queries(monkeypatch):
    monkeypatch.setattr(pl, "__version__", "1.36.1")
    assert fastreg.lm("y ~ x", FRAME).nobs == 3
    with pytest.raises(ImportError, match=r"Polars 1\.36\.1.*collect"):
        fastreg.lm("y ~ x", FRAME.lazy())


def test_a_query_that_fails_late_is_an_error(tmp_path):
    (path := tmp_path / "a.csv").write_text(TEXT + "1,2\n" * 2_000_000 + "1,oops\n")
    with pytest.raises(pl.exceptions.PolarsError, match="oops"):
        fastreg.lm("y ~ x", pl.scan_csv(path))


def run_script(script, *arguments):
    return subprocess.check_output([sys.executable, "-c", script, *arguments], text=True, timeout=300).strip()


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")
@pytest.mark.parametrize(
    ("before", "outcome"),
    [("pass", "3"), ("fastreg.lm('y ~ x', path)", "spawn"), ("polars.read_csv(path)", "spawn")],
)
def test_a_forked_child_fits_or_names_spawn(before, outcome, tmp_path):
    (path := tmp_path / "a.csv").write_text(TEXT)
    script = f"""import os, signal, sys, fastreg, polars
path = sys.argv[1]
{before}
if not os.fork():
    signal.alarm(200)
    try:
        print(fastreg.lm("y ~ x", path).nobs, flush=True)
    except RuntimeError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()"""
    assert outcome in run_script(script, path)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_blank_lines_take_no_room_for_their_columns(tmp_path):
    header = ",".join(["y", *(f"x{i}" for i in range(299))])
    rows = [",".join([str(row * row)] + [str(row)] * 299) for row in range(3)]
    (path := tmp_path / "a.csv").write_text(f"{header}\n" + ("\n" * 500_000).join(rows))
    script = """import sys, fastreg
print(fastreg.lm("y ~ .", sys.argv[1]).nobs)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])"""
    rows, kilobytes = map(int, run_script(script, path).split())
    assert rows == 3 and kilobytes < 1_000_000
