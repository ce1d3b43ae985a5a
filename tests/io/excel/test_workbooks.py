import datetime as dt
import io
import random
import subprocess
import sys
import zipfile

import openpyxl
import pytest
import xlwt
from odf import opendocument, table, text

import tabular as tb
from tabular.errors import TabularWarning

DAY, MOMENT = dt.date(2024, 1, 2), dt.datetime(2024, 1, 2, 3, 4, 5)


def xlsx(sheets, merged=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(file := io.BytesIO())
    return file.getvalue()


def xls(sheets):
    book, dated = xlwt.Workbook(), xlwt.easyxf(num_format_str="yyyy-mm-dd hh:mm")
    for name, rows in sheets.items():
        sheet = book.add_sheet(name)
        for r, row in enumerate(rows):
            for c, value in enumerate(row):
                if value in ("#DIV/0!", "#N/A"):
                    sheet.row(r).set_cell_error(c, value.replace("#N/A", "#N/A!"))
                elif value is not None:
                    sheet.write(r, c, value, *[dated] * isinstance(value, dt.date))
    book.save(file := io.BytesIO())
    return file.getvalue()


def ods_cell(value):
    if value is None:
        return table.TableCell()
    if isinstance(value, bool):
        return table.TableCell(valuetype="boolean", booleanvalue=value)
    if isinstance(value, dt.date):
        return table.TableCell(valuetype="date", datevalue=value.isoformat())
    if not isinstance(value, str):
        return table.TableCell(valuetype="float", value=value)
    cell = table.TableCell(valuetype="string")
    cell.addElement(text.P(text=value))
    return cell


def ods(sheets):
    book = opendocument.OpenDocumentSpreadsheet()
    for name, rows in sheets.items():
        book.spreadsheet.addElement(sheet := table.Table(name=name))
        for row in rows:
            sheet.addElement(line := table.TableRow())
            for value in row or [None]:
                line.addElement(ods_cell(value))
    book.save(file := io.BytesIO())
    return file.getvalue()


def with_part(data, member, change):
    source, file = zipfile.ZipFile(io.BytesIO(data)), io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in source.namelist():
            archive.writestr(
                name, change(source.read(name)) if name == member else source.read(name)
            )
    return file.getvalue()


each_kind = pytest.mark.parametrize("save", [xlsx, xls, ods])


@each_kind
def test_cells_keep_their_types(save):
    columns = {
        "code": ["007", "12", None],
        "count": [1, None, -3],
        "share": [1.0, 0.1, 2.5],
        "day": [DAY, DAY, None],
        "moment": [dt.datetime(2024, 1, 2), MOMENT, MOMENT],
        "flag": [True, False, None],
    }
    frame = tb.read(save({"s": [list(columns), *zip(*columns.values(), strict=True)]}))
    assert repr(frame.to_dict()) == repr(columns)


@each_kind
def test_the_table_is_found_as_in_text(save):
    rows = [
        ["id", "depth"],
        [None, "m"],
        [1, 5.5],
        ["id", "depth"],
        [2, 6],
        [3, 7],
        ["Total", 18.5],
    ]
    data = save({"s": [[], ["Wells"], [], *([None, None, *row] for row in rows), [], ["By: us"]]})
    with pytest.warns(TabularWarning, match="row 2 .*row 5 .*rows 10 to 12 .*row 7 .*skip_rows=3"):
        frame = tb.read_excel(data)
    assert frame.to_dict() == {"id": [1, 2, 3], "depth": [5.5, 6, 7]}
    assert frame.schema.column_attrs == {"depth": {"units": "m"}}
    assert frame.attrs["footer"] == ["Total\t18.5", "By: us"]
    given = tb.read_excel(data, skip_rows=7, skip_footer=3, names=["a", "b"])
    assert given.to_dict() == {"a": [2, 3], "b": [6, 7]}


def test_merged_headers_are_joined():
    rows = [["Weather"], ["site", "air", None, None], [None, "min", "max", "wind"]]
    data = xlsx({"s": [*rows, ["x", 1, 2, 3], ["y", 4, 5, 6]]}, ["A1:D1", "A2:A3", "B2:C2"])
    with pytest.warns(TabularWarning, match="set aside"):
        assert tb.read(data).columns == ["site", "air_min", "air_max", "wind"]


@each_kind
def test_odd_cells_lose_nothing(save):
    data = save({"s": [["k", "x", "y"], [1, 1.5, "#N/A"], [2, "#DIV/0!", 4], [3, 2, "NA"]]})
    with pytest.warns(TabularWarning, match="cell B3 has '#DIV/0!'"):
        assert tb.read(data).rows() == [(1, "1.5", None), (2, "#DIV/0!", 4), (3, "2", None)]
    assert tb.read_excel(data, null_values=["#DIV/0!", "#N/A", "NA"])["x"].to_list() == [
        1.5,
        None,
        2,
    ]


def test_years_under_a_merged_name_are_names():
    rows = [["site", "sales", None], [None, 2021, 2022], ["x", 1, 2], ["y", 3, 4]]
    with pytest.warns(TabularWarning, match="set aside"):
        frame = tb.read(xlsx({"s": rows}, ["A1:A2", "B1:C1"]))
    assert frame.to_dict() == {"site": ["x", "y"], "sales_2021": [1, 3], "sales_2022": [2, 4]}


def test_cells_merged_across_rows_are_warned_of():
    with pytest.warns(TabularWarning, match="A2:A3"):
        frame = tb.read(xlsx({"s": [["g", "n"], ["x", 1], [None, 2]]}, ["A2:A3"]))
    assert frame.rows() == [("x", 1), (None, 2)]


def test_dates_before_1900():
    row = dt.date(1850, 6, 1), dt.datetime(1899, 1, 2, 3, 4, 5), dt.time(1, 2)
    for rows in [row], [row, (DAY, MOMENT, dt.time())]:
        assert (
            tb.read(xlsx({"s": [[], [None, *"abc"], *([None, *x] for x in rows)]})).rows() == rows
        )
    with pytest.warns(TabularWarning, match="before 1900"):
        tb.read(xls({"s": [["a"], row[:1]]}))


def test_a_formula_with_no_result_is_warned_of():
    with pytest.warns(TabularWarning, match="from B2 on.*without their results"):
        assert tb.read(xlsx({"s": [["a", "b"], [1, "=A2*2"]]})).rows() == [(1, None)]


@each_kind
def test_sheets_are_keys(save, tmp_path):
    assert tb.read(save({"empty": [], "one": [["a"], [1]]})).to_dict() == {"a": [1]}
    (path := tmp_path / "book").write_bytes(
        save({"one": [["a"], [1]], "two": [["b"], [2]], "no": []})
    )
    with pytest.raises(tb.SchemaError, match="key=: 'one', 'two'"):
        tb.read(path)
    with pytest.raises(tb.SchemaError, match="did you mean 'two'"):
        tb.read(path, key="twoo")
    assert tb.read(path, key="no").shape == (0, 0)
    assert tb.sql(f"select b from read_excel('{path}', sheet = 'two')").collect().rows() == [(2,)]


@each_kind
def test_damage_is_a_format_error(save):
    data, rng = save({"s": [["a", "b"], *([k, f"w{k}"] for k in range(50))]}), random.Random(0)
    for size in 100, len(data) // 2:
        with pytest.raises(tb.FormatError, match="damaged"):
            tb.read(data[:size])
    if save is not xls:  # which has no checksums
        at = data.index(b"sheet1.xml" if save is xlsx else b"content.xml") + 60
        with pytest.raises(tb.FormatError, match="damaged"):
            tb.read(data[:at] + rng.randbytes(8) + data[at + 8 :])


def test_an_encrypted_workbook_says_so():
    with pytest.raises(tb.FormatError, match="encrypted"):
        tb.read(xls({"s": []})[:512] + "EncryptedPackage".encode("utf-16-le"))


def test_a_far_cell_is_refused_before_it_is_loaded():
    rows = {"s": [["a"], [1]]}
    far = with_part(
        xlsx(rows), "xl/worksheets/sheet1.xml", lambda x: x.replace(b'"A2"', b'"XFD1048576"')
    )
    repeats = b'<table:table-row table:number-rows-repeated="99999999">'
    repeated = with_part(
        ods(rows), "content.xml", lambda x: x.replace(b"<table:table-row>", repeats)
    )
    for data in far, repeated:
        with pytest.raises(tb.LimitError, match="nearly all blank"):
            tb.read(data)


def test_a_far_format_is_no_cell():
    styled = b'<row r="1048576"><c r="XFD1048576" s="0"/></row></sheetData>'
    data = xlsx({"s": [list("abcdef"), [1] * 6]})
    data = with_part(data, "xl/worksheets/sheet1.xml", lambda x: x.replace(b"</sheetData>", styled))
    assert tb.read(data).shape == (1, 6)


def test_a_workbook_that_unpacks_too_far_is_refused(monkeypatch):
    monkeypatch.setattr("tabular.formats.storage.compression._ANY_UNPACKED_BYTES", 0)
    data = with_part(xlsx({"s": []}), "xl/styles.xml", lambda x: x + b" " * 5_000_000)
    with pytest.raises(tb.LimitError, match="unpacks to"):
        tb.read(data)


def test_a_missing_extra_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(tb.TabularError, match=r"pip install '.\[excel\]'"):
        tb.read(xlsx({"s": []}))


def test_convert_takes_a_sheet_and_settings(tmp_path):
    (tmp_path / "a.xlsx").write_bytes(xlsx({"one": [[0]], "two": [["007", 1], ["end", 2]]}))
    options = ["--key", "two", "--names", "code,n", "--no-header", "--skip-footer", "1"]
    command = [sys.executable, "-m", "tabular", "convert", "a.xlsx", "a.csv", *options]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / "a.csv").read_text() == "code,n\n007,1\n"
