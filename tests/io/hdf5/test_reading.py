import h5py
import hdf5plugin
import ml_dtypes
import numpy as np
import pytest

import tabular as tb
from tabular.column.to_python import to_python
from tabular.formats.protocol import Request, run_morsels
from tabular.formats.read import open_dataset
from tests.io.tensor_tables.support import read_batch, stream_batch
from tests.random_columns import assert_same_batch
from tests.thresholds import set_thresholds


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.h5"


def make(path, datasets, **options):
    with h5py.File(path, "w", **options) as file:
        file.update(datasets)
    return path


def rows(path, **options):
    """The table as a dict, having checked that a scan gives the same."""
    assert_same_batch(stream_batch(path, **options), read_batch(path, **options))
    return tb.read(path, **options).to_dict()


def test_a_group_is_a_table_and_its_other_datasets_are_attrs(path):
    make(path, {"s/flux": np.eye(2, 3), "s/id": np.array([1, 2], ">i2"), "s/wavelength": [4, 5, 6]})
    with h5py.File(path, "r+") as file:
        file["s"].update({"gain": 2.5, "void": h5py.Empty("f4"), "site": "é"})
        file["s"].attrs.update({"n": np.int16(3), "tags": ["a", "b"], "raw": np.bytes_(b"\xff")})
        file["s/id"].attrs.update({"units": np.bytes_(b"m"), "of": file["s/flux"].ref})
    assert rows(path) == {"flux": [[1, 0, 0], [0, 1, 0]], "id": [1, 2]}
    attrs = dict((frame := tb.read(path)).attrs)
    assert attrs.pop("wavelength").tolist() == [4, 5, 6]
    assert attrs == {
        "gain": 2.5,
        "void": None,
        "site": "é",
        "n": 3,
        "tags": ["a", "b"],
        "raw": b"\xff",
    }
    assert frame.schema.column_attrs == {"id": {"units": "m", "of": "/s/flux"}}
    assert (rows(path, key="/s/gain"), rows(path, key="s/void")) == ({"gain": [2.5]}, {"void": []})


def test_an_axis_does_not_decide_the_length(path):
    assert list(rows(make(path, {"spectra": np.ones((2, 5)), "axis": np.ones(5)}))) == ["spectra"]


def test_several_tables_need_a_key(path):
    make(path, {"a/x": [1], "b/c/x": [1, 2], "b/c/y": [1, 2, 3], "r": np.zeros(1, "i1,i1")})
    with pytest.raises(tb.SchemaError, match="key=: 'r', 'a', 'b/c/x', 'b/c/y'"):
        tb.read(path)
    with pytest.raises(tb.SchemaError, match=r"differ in length.*'b/c/x' \(2 rows\)"):
        tb.read(path, key="b/c")
    with pytest.raises(tb.SchemaError, match="did you mean 'b/c/x'"):
        tb.read(path, key="b/c/xx")
    assert tb.read(path, key="tensors")["name"].to_list() == ["r", "a/x", "b/c/x", "b/c/y"]


@pytest.mark.parametrize("text", ["S4", h5py.string_dtype()])
def test_a_compound_with_gaps_and_every_kind_of_field(path, text):
    set_thresholds(hdf5_record_block_bytes=200, hdf5_least_direct_bytes=1)
    colour = h5py.enum_dtype({"red": 1, "blue": 5}, ">i2")
    fields = [("b", "?"), ("z", ">c8"), ("box", ">i2", (2, 2)), ("t", text), ("colour", colour)]
    fields += [("inner", [("k", "u1"), ("colour", colour)]), ("names", "S1", (2,))]
    row = (True, 1 + 2j, [[1, 2], [3, 4]], "é".encode(), 5, (7, 1), [b"a", b""])
    make(path, {"t": np.array([row] * 9, np.dtype(fields, align=True))})
    expected = [True, 1 + 2j, [[1, 2], [3, 4]], "é", "blue", {"k": 7, "colour": "red"}, ["a", ""]]
    assert rows(path) == {field[0]: [x] * 9 for field, x in zip(fields, expected, strict=True)}
    assert tb.read(path, columns=["colour", "z"]).row(8) == ("blue", 1 + 2j)


def test_compounds_of_other_ranks_and_array_types(path):
    make(path, {"grid": np.ones((2, 3), "i1,f4"), "one": np.ones((), "i1,f4")})
    with h5py.File(path, "r+") as file:
        file.create_dataset("vectors", (2,), "(3,)i4")[...] = np.eye(2, 3)
    assert rows(path, key="grid") == {"f0": [[1] * 3] * 2, "f1": [[1] * 3] * 2}
    assert rows(path, key="one") == {"f0": [1], "f1": [1]}
    assert rows(path, key="vectors") == {"vectors": [[1, 0, 0], [0, 1, 0]]}


@pytest.mark.parametrize("item", ["<i4", ">i4"])
def test_sequences_enums_and_references(path, item):
    with h5py.File(path, "w") as file:
        cells = np.empty(2, h5py.vlen_dtype(np.dtype(item)))
        cells[:] = np.array([1, 258], item), np.array([], item)
        file.create_dataset("ragged", data=cells)
        file["state"] = np.array([[0, 9], [0, 0]], h5py.enum_dtype({"off": 0}, "u1"))
        file.create_dataset("to", (2,), h5py.ref_dtype)[0] = file["state"].ref
        file["opaque"] = np.array([b"\1\0", b"ab"], "V2")
    assert rows(path) == {
        "opaque": [b"\1\0", b"ab"],
        "ragged": [[1, 258], []],
        "state": [["off", "9"], ["off", "off"]],
        "to": ["/state", None],
    }


@pytest.mark.parametrize("dtype", ["S2", h5py.string_dtype("ascii")])
def test_bytes_are_text_only_if_every_row_is_utf8(path, dtype):
    set_thresholds(tensor_morsel_bytes=4)
    late, split = [b"a"] * 5 + [b"\xff"], [b"\xc3", b"\xa9"] * 3
    make(path, {"late": np.array(late, dtype), "split": np.array(split, dtype)})
    assert rows(path) == {"late": late, "split": split}


@pytest.mark.parametrize("order", [h5py.h5t.ORDER_LE, h5py.h5t.ORDER_BE])
def test_true_bfloat16(path, order):
    kind = h5py.h5t.IEEE_F32LE.copy()
    kind.set_fields(15, 7, 8, 0, 7)
    kind.set_size(2)
    kind.set_order(order)
    with h5py.File(path, "w") as file:
        dataset = h5py.h5d.create(file.id, b"w", kind, h5py.h5s.create_simple((2,)))
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, np.array([1.5, -3], "f4"))
    assert (tb.read(path).schema["w"], rows(path)) == (tb.bfloat16, {"w": [1.5, -3]})
    assert tb.load_tensors(path)["w"].numpy().dtype == ml_dtypes.bfloat16


@pytest.mark.parametrize(
    ("name", "fields", "bias"),
    [("float8_e4m3fn", (7, 3, 4, 0, 3), 7), ("float8_e5m2", (7, 2, 5, 0, 2), 15)],
)
def test_true_float8_keeps_its_bits(path, name, fields, bias):
    kind, bits = h5py.h5t.IEEE_F32BE.copy(), np.arange(256, dtype=np.uint8)
    kind.set_fields(*fields)
    kind.set_size(1)
    kind.set_ebias(bias)
    with h5py.File(path, "w") as file:
        dataset = h5py.h5d.create(file.id, b"w", kind, h5py.h5s.create_simple((256,)))
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, bits, kind)
    found = tb.load_tensors(path)["w"]
    assert (found.dtype.name, found.numpy().tobytes()) == (name, bits.tobytes())


def test_a_field_of_a_type_that_nothing_holds_can_be_left_out(path):
    kind = h5py.h5t.create(h5py.h5t.COMPOUND, 12)
    kind.insert(b"n", 0, h5py.h5t.STD_I32LE)
    kind.insert(b"odd", 4, h5py.h5t.UNIX_D64LE)
    with h5py.File(path, "w") as file:
        h5py.h5d.create(file.id, b"t", kind, h5py.h5s.create_simple((2,)))
    assert tb.read(path, columns=["n"]).to_dict() == {"n": [0, 0]}
    with pytest.raises(tb.FormatError, match=r"'odd'.*columns="):
        tb.read(path)


@pytest.mark.parametrize("block", [0, 512, 1 << 17])
def test_user_blocks_and_direct_reads(tmp_path, block):
    set_thresholds(hdf5_least_direct_bytes=1, tensor_morsel_bytes=20)
    grid = np.arange(12).reshape(6, 2)
    path = make(tmp_path / "unnamed", {"x": grid.astype(">i4")}, userblock_size=block)
    assert rows(path) == {"x": grid.tolist()}
    assert tb.load_tensors(path, mmap=True)["x"].numpy().tolist() == grid.tolist()


def test_only_the_columns_and_rows_asked_for_are_read(path):
    set_thresholds(tensor_morsel_bytes=800)
    with h5py.File(path, "w") as file:
        file["good"] = np.arange(1000)
        bad = file.create_dataset("bad", data=np.arange(1000), chunks=(100,), **hdf5plugin.Zstd())
        bad.id.write_direct_chunk((900,), b"not zstd")
    assert tb.read(path, columns=["good"]).shape == (1000, 1)
    batches = list(run_morsels(open_dataset(path).morsels(Request(("bad",), limit=250))))
    assert [to_python(batch["bad"])[-1] for batch in batches] == [99, 199, 249]
    with pytest.raises(tb.FormatError, match="dataset 'bad'"):
        tb.read(path)


def test_a_missing_filter_is_named(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (4,), "i1", compression=499, allow_unknown_filter=True)
    with pytest.raises(tb.FormatError, match="filter 499"):
        tb.read(path)


def test_a_size_that_the_file_only_declares_is_refused(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (10**13,), "f8", chunks=(1000,))
    for read in (tb.read, stream_batch, lambda path: tb.load_tensors(path)["x"]):
        with pytest.raises(tb.LimitError, match="GB"):
            read(path)
    assert tb.read(path, key="tensors", columns=["size"]).item() == 10**13


def test_links_that_cycle_or_dangle_and_aliases(path):
    with h5py.File(make(path, {"g/x": [1]}), "r+") as file:
        file["g/up"], file["alias"], file["g/same"] = file["/"], file["g"], h5py.SoftLink("x")
        file["g"].update(
            {"p": h5py.SoftLink("q"), "q": h5py.SoftLink("p"), "r": h5py.SoftLink("/no")}
        )
    assert list(tb.load_tensors(path)) == ["alias/same", "alias/x", "g/same", "g/x"]
    assert rows(path, key="g/up/g") == {"same": [1], "x": [1]}


def test_links_cannot_multiply_the_paths_without_end(path):
    with h5py.File(path, "w") as file:
        group = file
        for _ in range(40):
            group["b"] = inner = group.create_group("a")
            group = inner
        group["x"] = [1]
    assert len(tb.load_tensors(path)) == 2
    with pytest.raises(tb.LimitError, match="nesting"):
        tb.load_tensors(path, limits=tb.Limits(nesting=10))


def refer(path, how, location):
    """Make `x` of a new file come from another, and that other file."""
    target = path.parent / location
    with h5py.File(path, "w") as file:
        if how == "storage":
            target.write_bytes(np.array([1, 2, 3]).tobytes())
            file.create_dataset("x", (3,), "i8", external=[(location, 0, 24)])
            return target
        make(target, {"data": [1, 2, 3]})
        if how == "virtual":
            layout = h5py.VirtualLayout((3,), "i8")
            layout[:] = h5py.VirtualSource(location, "data", (3,))
            file.create_virtual_dataset("x", layout)
        elif how == "link":
            file["x"] = h5py.ExternalLink(location, "data")
        else:
            file["_i_hidden/root"] = h5py.ExternalLink(location, "/")
            file["x"] = h5py.SoftLink("/_i_hidden/root/data")
    return target


@pytest.mark.parametrize("how", ["link", "soft link to a link", "storage", "virtual"])
def test_side_files_are_confined_and_checked(tmp_path, how):
    (folder := tmp_path / "data").mkdir()
    path = folder / "a.h5"
    for location in ["../outside", str(tmp_path / "outside")]:
        refer(path, how, location)
        with pytest.raises(tb.FormatError, match="outside the file's folder"):
            tb.read(path)
        assert rows(path, allow_external=True) == {"x": [1, 2, 3]}
    target = refer(path, how, "inside")
    assert rows(path) == {"x": [1, 2, 3]}
    target.write_bytes(b"short") if how == "storage" else make(target, {"other": [1]})
    with pytest.raises(tb.FormatError, match=r"cut short|missing"):
        tb.read(path)
    target.unlink()
    with pytest.raises(tb.FormatError, match="missing"):
        tb.read(path)


def test_virtual_sources_that_are_too_small_or_circular(path):
    make(refer(path, "virtual", "source.h5"), {"data": [1]})
    with pytest.raises(tb.FormatError, match="too small"):
        tb.read(path)
    with h5py.File(path, "w") as file:
        layout = h5py.VirtualLayout((3,), "i8")
        layout[:] = h5py.VirtualSource(".", "x", (3,))
        file.create_virtual_dataset("x", layout)
    with pytest.raises(tb.FormatError, match="leads back"):
        tb.read(path)


def test_a_file_that_h5py_has_open_reads_and_none_is_left_open(path):
    with h5py.File(make(path, {"x": [1]}), "r") as file:
        dataset = file["x"]
        assert rows(path) == {"x": [1]}
        assert dataset[0] == 1
    tensors = tb.load_tensors(path)
    make(path, {"y": [1]})
    assert list(tensors) == ["x"]


def test_a_netcdf_dimension_with_no_values_is_no_column(path):
    with h5py.File(make(path, {"t": [1.5, 2], "n": [0.0, 0]}), "r+") as file:
        file["n"].make_scale("This is a netCDF dimension but not a netCDF variable.     2")
        file["t"].dims[0].attach_scale(file["n"])
    assert (rows(path), tb.read(path).schema.column_attrs) == ({"t": [1.5, 2]}, {})


def test_bitfields_of_one_bit_as_pytables_stores_booleans(path):
    bit = h5py.h5t.STD_B8LE.copy()
    encoded = bytearray(bit.encode())
    encoded[-2] = 1  # the precision, for which h5py has no setter
    bit, pair = h5py.h5t.decode(bytes(encoded)), h5py.h5s.create_simple((2,))
    record = h5py.h5t.create(h5py.h5t.COMPOUND, 3)
    record.insert(b"one", 0, bit)
    record.insert(b"two", 1, h5py.h5t.array_create(bit, (2,)))
    with h5py.File(path, "w") as file:
        for name, kind, values in [
            (b"flags", bit, [1, 0]),
            (b"records", record, [1, 0, 1, 0, 1, 1]),
        ]:
            dataset = h5py.h5d.create(file.id, name, kind, pair)
            dataset.write(pair, pair, np.array(values, "u1"), kind)
        h5py.h5a.create(file["flags"].id, b"seen", bit, pair).write(np.array([0, 1], "u1"), bit)
    assert rows(path, key="flags") == {"flags": [1, 0]}
    assert rows(path, key="records") == {"one": [1, 0], "two": [[0, 1], [1, 1]]}
    assert tb.read(path, key="flags").schema.column_attrs["flags"]["seen"].tolist() == [0, 1]
