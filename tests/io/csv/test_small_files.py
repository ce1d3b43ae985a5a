"""Many small files must read the same whether or not they are joined."""

import pickle
import random
import warnings

import pytest

import tabular as tb
from tabular.formats.protocol import Request, run_morsels
from tabular.formats.read import open_dataset
from tabular.formats.scan.workers.split_table import split_table
from tests.thresholds import set_thresholds

ROWS = [b"1,a\n2,b\n", b'3,"c\n""d"""', b"4,\n,e\n\n\n", "5,é\n".encode(), b"6,f\r\n7,g\r\n"]
ODD_ROWS = [
    b"",
    b"1.5,x\n",
    b'8,"open\n',
    b'shut",9\n',
    b"1,2,3\n",
    b"1\n\n2,b\n",
    b"1,caf\xe9\n",
    b"1,'a,b'\n2,'c,d'\n",
    b'1,"a\\"b"\n',
    b'"1",""\n',
    b"1,a\n\x1a",
]


@pytest.fixture
def write(tmp_path):
    set_thresholds(csv_least_joined_files=2)

    def write(contents, folder="files"):
        (tmp_path / folder).mkdir(parents=True)
        for number, content in enumerate(contents):
            (tmp_path / folder / f"{number:02}.csv").write_bytes(content)
        return tmp_path / folder

    return write


def run_lengths(folder, **settings):
    return [len(each.file.members) for each in open_dataset(folder, **settings).opened]


def outcomes(folder, **settings):
    for read in tb.read, lambda *given, **named: tb.scan(*given, **named).collect():
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                frame = read(folder, **settings)
            yield frame.schema, repr(frame.to_dict()), frame.rejects.to_dict()
        except tb.FormatError as error:
            yield error.path, error.line, error.reason


@pytest.mark.parametrize("seed", range(30))
def test_joining_changes_no_value_type_or_error(write, shrink, seed):
    rng = random.Random(seed)
    header = rng.choice([b"n,s\n", b"n,s\r\n", b'"n","s"\n', b"\xef\xbb\xbfn,s\n"])
    bodies = rng.choices(ROWS, k=8) + rng.choices(ODD_ROWS, k=2) * rng.randint(1, 2)
    rng.shuffle(bodies)
    folder = write([header + body for body in bodies] + [b"s,n\nz,0\n"] * 2)
    settings = {
        "on_error": rng.choice(["raise", "skip"]),
        "schema": rng.choice([None, {"n": "int64"}]),
    }
    shrink(rng.choice([5, 30, 1000]))
    assert run_lengths(folder, **settings)[-1] == 2
    joined = list(outcomes(folder, **settings))
    set_thresholds(csv_least_joined_files=100)
    assert joined == list(outcomes(folder, **settings))


def test_an_odd_file_only_ends_a_run(write):
    folder = write(b"n,s\n" + rows for rows in [*ROWS[:4], b"1\n", *ROWS[:3]])
    assert run_lengths(folder) == [4, 1, 3]


def test_a_bad_cell_is_placed_in_its_own_file(write):
    folder = write([b"n,s\n1,a\n", b"n,s\n2,b", b'n,s\n3,"c\nd"\nx,e\n4,f\n'])
    assert run_lengths(folder, schema={"n": "int8"}) == [3]
    with pytest.raises(tb.FormatError, match=r"02\.csv, line 4: cannot read 'x' as int8"):
        tb.read(folder, schema={"n": "int8"})


def test_each_partition_keeps_its_key(write):
    for year in 2020, 2021:
        root = write([b"n,s\n1,a\n", b"n,s\n2,b\n"], f"root/year={year}").parent
    assert run_lengths(root) == [2, 2]
    assert tb.read(root).to_dict()["year"] == [2020, 2020, 2021, 2021]


def test_joined_files_are_still_guarded(write):
    folder = write([b"n,s\n1,a\n"] * 3)
    scan = tb.scan(folder)
    with pytest.raises(tb.FormatError, match="overwrite the input"):
        scan.write(folder / "01.csv")
    (folder / "02.csv").write_bytes(b"n,s\n")
    with pytest.raises(tb.FormatError, match=r"02\.csv.*changed"):
        scan.collect()


def test_another_process_can_read_joined_files(write):
    dataset = open_dataset(write(b"n,s\n%d,a\n" % n for n in range(5)))
    [part] = pickle.loads(pickle.dumps(split_table(dataset, Request(), 1000)))
    [batch] = run_morsels(part.morsels(Request()))
    assert batch["n"].values.numpy().tolist() == list(range(5))
