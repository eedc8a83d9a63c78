"""Files as people save them give the clean file's rows, or one clear error."""

import csv
import gzip
import io
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timezone

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fastreg.readers.files import FileStream, parquet_file, records
from fastreg.readers.files.common import MixedColumnError, Roles

pl = pytest.importorskip("polars")

CLEAN = "y,x,g\n1.5,2,a\n-3,4.25,b c\n5,,a\n"
ROWS = [(1.5, 2.0, "a"), (-3.0, 4.25, "b c"), (5.0, None, "a")]
FILLER = "1,2,a\n" * 50


@pytest.fixture(params=["one block", "many blocks"])
def save(request, tmp_path, monkeypatch):
    if request.param == "many blocks":
        monkeypatch.setattr(records, "SAMPLE_BYTES", 40)
        monkeypatch.setattr(records, "BLOCK_BYTES", 64)

    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def files_of(path, mentioned, gaps=False, **roles):
    return FileStream(
        path, Roles(set(mentioned), **{role: set(names) for role, names in roles.items()}), gaps=gaps
    )


def read(path, columns="yxg", **options):
    files = files_of(path, columns, **options)
    pieces = list(files.pieces(columns))
    assert sum(piece.size for piece in pieces) == files.size
    return pl.concat((piece.read() for piece in pieces), how="vertical_relaxed")


def places(path, columns):
    pieces = files_of(path, columns).pieces(columns)
    return [piece.locate(row) for piece in pieces for row in range(piece.read().height)]


SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'y,x,g\n"1,5",2,a\n-3,"4,25",b c\n5,,a\n',
    "spaces": CLEAN.replace(",", " , ").replace("\n", " \n "),
    "quotes": '"y","x","g"\n"1.5","2","a"\n"-3","4.25","b c"\n"5","","a"\n',
    "spaced quotes": 'y, "x", "g"\n1.5, "2" , "a"\n-3, 4.25, "b c" \n5, "", a\n',
    "empty rows": '\ny,x,g\n\n1.5,2,a\n,,\n \n-3,4.25,b c\n"","",""\n,,,,\n5,,a\n\n\n',
    "title": 'Survey of "y, 2024\nrows,3\n\n' + CLEAN,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in rows": "y,x,g\n1.5,2,a,\n-3,4.25,b c,\n5,,a\n",
    "trailing separator in header": CLEAN.replace("g\n", "g,\n"),
    "row names": '"","y","x","g"\n"1",1.5,2,"a"\n"2",-3,4.25,"b c"\n"3",5,NA,"a"\n',
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_give_the_clean_rows(save, form):
    path = save(SAVED[form])
    assert read(path).rows() == ROWS
    assert files_of(path, ["y"]).names == ["y", "x", "g"]


@pytest.mark.parametrize("spelling", ["NA", "N/A", "NaN", "nan", "null", "#N/A", "None", ".", " na "])
def test_missing_numbers(save, spelling):
    frame = read(save(f"y,x,g\n1,{spelling},a\n{FILLER}{spelling},2,a\n"))
    assert frame.null_count().row(0) == (1, 1, 0)
    assert frame.dtypes == [pl.Float64, pl.Float64, pl.String]


def test_labels_that_resemble_missing_values_survive(save):
    frame = read(save("y,g\n1,None\n2,Na\n3,NA\n4,\n5,-\n6,Mild\n7,Inf\n8,Bad\n"), "yg")
    assert frame["g"].to_list() == ["None", "Na", None, None, "-", "Mild", "Inf", "Bad"]


def test_text_columns_keep_their_spelling(save):
    frame = read(save("y,g\n1, 007\n2,1.50\n3,NA\n4,x\n"), "yg", text=["g"])
    assert frame["g"].to_list() == ["007", "1.50", None, "x"]


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("7", 7.0),
        ("1700000000000000001", 1700000000000000001),
        ("TRUE", True),
        ("false", False),
        ("2024-02-29", date(2024, 2, 29)),
        ("2024-02-29 13:45", datetime(2024, 2, 29, 13, 45)),
        ("2024-02-29T13:45:01.5", datetime(2024, 2, 29, 13, 45, 1, 500000)),
        ("2024-02-29T13:45:00+01:00", datetime(2024, 2, 29, 12, 45, tzinfo=timezone.utc)),
        ("2024-02-29T13:45:00Z", datetime(2024, 2, 29, 13, 45, tzinfo=timezone.utc)),
        ("word", "word"),
    ],
)
def test_type_comes_from_the_first_values(save, cell, value):
    frames = files_of(save("y,x\n" + "1,NA\n" * 50 + f"1,{cell}\n"), "yx").frames(["y", "x"])
    *missing, found = (each for frame in frames for each in frame.data["x"])
    assert missing == [None] * 50
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(("separator", "cell"), [(",", "1.5"), (";", "1,5"), (";", "1.5"), ("\t", "1,5")])
def test_late_decimal_is_kept(save, separator, cell):
    path = save(f"y,x,g\n{FILLER}1,".replace(",", separator) + f"{cell}{separator}a\n")
    assert read(path)["x"][-1] == 1.5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"y,x,g\n1,oops,a\n{FILLER}", r"line 2, column 'x': 'oops' is not a number.*factor\(x\)"),
        (f"Title\n\ny,x,g\n{FILLER}\n1,oops,a\n", "line 55, column 'x': 'oops'"),
        (f"y,x,g\n{FILLER}1,2,3\n", r"line 52, column 'g': '3'.*factor\(g\)"),
        ('y,x,g\n1,2,"a\nb"\n1,oops,c\n', "line 4, column 'x'"),
        ('y,x,g\n1,"12,34.5",a\n', "line 2, column 'x': '12,34.5' is a formatted number"),
        ("y,x,g\n1,5%,a\n", "formatted number"),
        ("y,x,g\n1,1.5 kg,a\n", "formatted number"),
        ('y,x,g\n1,"1,234",a\n', "'1,234' is ambiguous"),
        ("y;x;g\n1;1.234;a\n", "'1.234' is ambiguous"),
        ("y;x;g\n1;1,5;a\n" + FILLER.replace(",", ";") + "1;1.234;a\n", "line 53.*'1.234' is ambiguous"),
        ("y,x,g\n1,01/02/2024,a\n", "'01/02/2024' may have its day or its month first"),
        ("y,x,g\n1,01-02-24,a\n", "'01-02-24' is a date of unknown form"),
        ("y,x,g\n1,35 Jan 2024,a\n", "date of unknown form"),
        ("y,x,g\n1,2023-02-29,a\n", "is not a date"),
        ("y,x,g\n1,2024-01-01 10:00,a\n1,2024-01-01 10:00Z,a\n", "line 3.*is not a time"),
        (f"y,x,g,z\n{FILLER}", "line 2: the header has 4 fields, but this row has 3"),
        ("y,x,g,z\n1,2,a,b\n1,2,5,a,b\n1,2,a\n", "line 3: the header has 4 fields, but this row has 5"),
        (f"y,x,g\n{FILLER}1,2", "line 52: the header has 3 fields"),
        (f'y,x,g\n1,2,"a\n{FILLER}', "line 2: a quote opens"),
        (f'y,x,g\n1,2,"a\n{FILLER}1,2,"b"\n', "line 2: a quote opens"),
        ("y,x,g,x\n1,2,a,3\n", "2 columns named 'x'"),
        (f"y,x,g\n{FILLER}1,2,café\n".encode("latin-1"), "line 52, column 'g': this is not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
        ("", "is empty"),
        ("\n \n", "is empty"),
    ],
)
def test_bad_files_name_the_cause(save, content, message):
    with pytest.raises(ValueError, match=r"data\.csv.*" + message) as caught:
        read(save(content))
    assert "\n" not in str(caught.value)


def test_numeric_column_is_never_text(save):
    with pytest.raises(ValueError, match="line 2, column 'g': 'a' is not a number") as caught:
        read(save(CLEAN), numeric=["g"])
    assert "factor" not in str(caught.value)


def test_unclosed_quote_does_not_pull_in_the_file(save, monkeypatch):
    monkeypatch.setattr(records, "RECORD_BYTES", 100)
    monkeypatch.setattr(records, "SAMPLE_BYTES", 200)
    with pytest.raises(ValueError, match="line 2: a quote opens"):
        read(save(f'y,x,g\n1,2,"a\n{FILLER}1,2,b"\n'))


def test_stray_quotes_lose_no_rows(save):
    path = save('y,note\n1,5" disk\n2,"Big" Joe\n3,3" nail\n4,"a,\nb"\n')
    assert read(path, "y")["y"].to_list() == [1, 2, 3, 4]
    assert read(path, ["note"])["note"].to_list() == ['5" disk', '"Big" Joe', '3" nail', "a,\nb"]


def test_header_search(save):
    assert files_of(save("Model of x, y\ny,,\n" + CLEAN), ["y"]).names == ["y", "x", "g"]
    assert files_of(save("Title\n" + CLEAN), ["typo"]).names == ["y", "x", "g"]
    assert files_of(save("Title\n" + CLEAN), []).names == ["y", "x", "g"]
    assert files_of(save('y,"two\nlines"\n1,2\n'), ["y"]).names == ["y", "two\nlines"]
    assert read(save("y,2019\n1,2\n"), ["2019"]).rows() == [(2.0,)]
    assert read(save(",g\na,g\nb,h\n"), "g").rows() == [("g",), ("h",)]


def test_missing_rows_differ_from_empty_ones(save):
    assert read(save("y,x\n1,2\n,3\n,\nNA,NA\n4,5\n"), "y")["y"].to_list() == [1, None, None, 4]
    assert read(save("y\n\n1,5\n\n2\n\n\n"), "y")["y"].to_list() == [None, 1.5, None, 2]


def test_no_rows_and_no_columns(save):
    assert read(save("y,x,g\n")).shape == (0, 3)
    assert read(save(CLEAN), []).height == 3


def test_locate_counts_physical_lines(save):
    path = save(gzip.compress(f'Title\ny,x,g\n\n1,2,"a\nb"\n,,\n{FILLER}'.encode()), "data.csv.gz")
    assert places(path, "y") == [f"{path}, line {line}" for line in [4, *range(7, 57)]]


def test_gzip(save):
    packed = gzip.compress(CLEAN.encode())
    assert read(save(packed, "data.csv.gz")).rows() == ROWS
    with pytest.raises(ValueError, match="truncated"):
        read(save(packed[:-10], "data.csv.gz"))


def test_pieces_repeat_and_read_on_threads(save):
    files = files_of(save("y,x\n" + "".join(f"{i},0\n" for i in range(300))), "y")
    with ThreadPoolExecutor(4) as pool:
        for _ in range(2):
            frames = pool.map(lambda piece: piece.read(), files.pieces(["y"]))
            assert pl.concat(frames)["y"].to_list() == list(range(300))


def test_folders_globs_and_lists(save):
    second, first = save("g;x;y\nz;0,5;9\n", "d[1]/b.csv"), save(CLEAN, "d[1]/a.csv")
    for name in ("_SUCCESS", ".a.csv", "README.md", "_temporary/c.csv"):
        save("junk", f"d[1]/{name}")
    for path in (first.parent, first.parent.parent / "d*" / "*.csv", [first, str(second)]):
        assert read(path).rows() == [*ROWS, (9.0, 0.5, "z")]
    with pytest.raises(ValueError, match=r"c\.csv has no column 'x'"):
        read([first, save("y,g\n1,a\n", "c.csv")])


@pytest.mark.parametrize("name", ["absent.csv", "*.csv", ""])
def test_missing_files(tmp_path, name):
    with pytest.raises(FileNotFoundError, match=tmp_path.name):
        files_of(tmp_path / name, "y")


@pytest.mark.parametrize("arrow", [True, False])
@pytest.mark.parametrize("group", [3, 20, 100])
def test_parquet_streams_any_row_groups(tmp_path, monkeypatch, group, arrow):
    monkeypatch.setattr(parquet_file, "PIECE_BYTES", 200)
    monkeypatch.setattr(parquet_file, "GROUP_BYTES", 1000)
    if not arrow:
        monkeypatch.setattr(parquet_file, "find_spec", lambda name: None)
    path = tmp_path / "a[1].parquet"
    frame = pl.DataFrame({"g": ["NA", None] * 55, "unused": 0, "y": range(2**60, 2**60 + 110)})
    frame.write_parquet(path, row_group_size=group)
    assert read(path, "yg").equals(frame["y", "g"])
    assert max(piece.read().height for piece in files_of(path, "").pieces("yg")) <= 8
    assert places(path, "yg") == [f"{path}, row {row}" for row in range(1, 111)]


def test_parquet_types_agree_across_files(tmp_path):
    pl.DataFrame({"y": [1], "x": [None], "g": [1], "z": [1]}).write_parquet(tmp_path / "a.parquet")
    last = pl.DataFrame({"g": [1.0], "x": [True], "y": [1.5], "z": ["a"]})
    last.clear().write_parquet(tmp_path / "b.parquet")
    last.write_parquet(tmp_path / "c.parquet")
    assert read(tmp_path, text=["g"]).rows() == [(1.0, None, "1"), (1.5, True, "1")]
    with pytest.raises(ValueError, match=r"'z' is stored as Int64 in .*a\.parquet but String"):
        read(tmp_path, "z")
    with pytest.raises(ValueError, match="stored as String, but must hold numbers"):
        read(tmp_path, "z", numeric=["z"])


def test_damaged_parquet(tmp_path):
    path = tmp_path / "a.parquet"
    pl.DataFrame({"y": [1.0]}).write_parquet(path)
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(ValueError, match="cannot be read as Parquet"):
        read(path, "y")


FUZZ = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
TOKENS = [*(bytes([code]) for code in b',,;\t""\n\n\r .1y\0\x1e\xff'), b"NA", b"2024-01-01", b"1,2\n", b"x^"]


@FUZZ
@given(
    header=st.sampled_from([b"", b"y\n", b"y,x\n", b"x;y\r\n"]),
    body=st.binary() | st.lists(st.sampled_from(TOKENS), max_size=40).map(b"".join),
)
def test_any_bytes_give_rows_or_a_value_error(save, header, body):
    path = save(header + body)
    try:
        assert read(path, "y").columns == ["y"]
    except ValueError as error:
        assert type(error) in (ValueError, MixedColumnError) and str(path) in str(error)


@FUZZ
@given(
    labels=st.lists(st.text('ab,;"\n é', max_size=8), min_size=1, max_size=20),
    separator=st.sampled_from(",;\t"),
    padding=st.sampled_from(["", " "]),
)
def test_written_labels_come_back(save, labels, separator, padding):
    out = io.StringIO()
    rows = [(f"{i}{padding}", label) for i, label in enumerate(labels)]
    csv.writer(out, delimiter=separator).writerows([("y", "g"), *rows])
    expected = [(i, label.strip() or None) for i, label in enumerate(labels)]
    assert read(save(out.getvalue()), "yg", text=["g"]).rows() == expected
