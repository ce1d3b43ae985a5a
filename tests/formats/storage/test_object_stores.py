import gzip
import io
import itertools
import json
import os
import pickle
import sys
import traceback

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from fsspec.implementations.memory import MemoryFileSystem

import tabular as tb
from tabular.cli import tabular
from tabular.formats.commit import journal
from tabular.formats.commit.output import Output
from tabular.formats.storage import folders, remote_file
from tabular.formats.storage.sources import find_inputs
from tabular.formats.storage.stores import shown_url
from tests.formats.storage import s3_server
from tests.io.unstructured.test_webdataset import EXPECTED, MEMBERS, archive
from tests.thresholds import set_thresholds

ROWS, GROUP_ROWS = 160_000, 40_000
CHUNK_BYTES = 8 * GROUP_ROWS
# The first block, and the one or two that hold the footer.
ENDS = 3 << 16
bucket_numbers = itertools.count()


@pytest.fixture(scope="module")
def server():
    """Nothing here can reach another address: the endpoint is named, and so are the credentials."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.upper().startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
            patch.setenv(name, os.devnull)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        with s3_server.running() as running:
            patch.setenv("AWS_ENDPOINT_URL", running.endpoint)
            patch.setattr(fsspec.config, "conf", {"s3": {"endpoint_url": running.endpoint}})
            running.system = fsspec.filesystem("s3", use_listings_cache=False)
            assert running.system.s3.meta.endpoint_url == running.endpoint
            yield running
            type(running.system).clear_instance_cache()


@pytest.fixture
def bucket(server):
    server.reset()
    server.system.mkdir(name := f"lake{next(bucket_numbers)}")
    return f"s3://{name}"


@pytest.fixture(scope="module")
def wide():
    random = np.random.default_rng(8)
    return pa.table({"n": np.arange(ROWS), **{name: random.random(ROWS) for name in "abcde"}})


def put_parquet(server, url, table, **settings):
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, GROUP_ROWS, use_dictionary=False, compression="none", **settings)
    server.system.pipe_file(url, sink.getvalue().to_pybytes())
    server.log.clear()


def keys(server, bucket):
    return [key.partition("/")[2] for key in server.system.find(bucket)]


@pytest.mark.parametrize(
    "suffix", ["parquet", "arrows", "csv", "csv.gz", "jsonl", "tfrecord", "h5", "npz"]
)
def test_a_file_is_written_and_read(server, bucket, suffix):
    frame = tb.Frame({"x": [1, 2, 3]})
    frame.write(url := f"{bucket}/in/a[1].{suffix}")
    assert keys(server, bucket) == [f"in/a[1].{suffix}"]
    assert tb.read(url).to_dict() == tb.scan(url).collect().to_dict() == frame.to_dict()


@pytest.mark.parametrize("encoding", ["PLAIN", "BYTE_STREAM_SPLIT"], ids=["ours", "pyarrow's"])
def test_parquet_fetches_only_the_wanted_chunks(server, bucket, wide, encoding):
    put_parquet(server, url := f"{bucket}/t.parquet", wide, column_encoding=encoding)
    lazy = tb.scan(url)
    assert lazy.schema["a"] is tb.float64 and sum(server.downloads(".parquet")) <= ENDS

    last = lazy.filter(tb.col("n") >= ROWS - 10).select("d").collect()
    assert last.to_dict() == wide.select(["d"]).slice(ROWS - 10).to_pydict()
    assert server.downloads(".parquet") == pytest.approx([CHUNK_BYTES] * 2, rel=0.01)

    neighbours = tb.read(url, columns=["b", "c"])
    assert pa.table(neighbours).equals(wide.select(["b", "c"]))
    large = [size for size in server.downloads(".parquet") if size > 1 << 16]
    assert large == pytest.approx([2 * CHUNK_BYTES] * 4, rel=0.01)


def test_a_long_range_is_cut_and_near_ones_are_joined():
    set_thresholds(store_gap_bytes=5, store_request_bytes=20)
    requests = remote_file.requests_for([(50, 95), (0, 8), (2, 4), (12, 15), (30, 31)])
    assert list(requests) == [(0, 15), (30, 31), (50, 70), (70, 90), (90, 95)]


@pytest.mark.parametrize("compression", [None, "lz4"])
def test_arrow_fetches_only_the_wanted_columns(server, bucket, wide, compression):
    sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_file(sink, wide.schema, options=options) as writer:
        writer.write_table(wide)
    server.system.pipe_file(url := f"{bucket}/t.arrow", sink.getvalue().to_pybytes())
    assert pa.table(tb.read(url, columns=["c"])).equals(wide.select(["c"]))
    assert 8 * ROWS <= sum(server.downloads(".arrow")) <= 8 * ROWS * 1.01 + ENDS


def test_folders_and_globs(server, bucket):
    for k in (2, 1):
        tb.Frame({"x": [k]}).write(f"{bucket}/t/k={k}/part.parquet")
    for key in ("t/_SUCCESS", "t/.hidden/k=3/part.parquet", "t/k=1/.part.parquet", "t/k=2/"):
        server.system.call_s3("put_object", Bucket=bucket[5:], Key=key)
    for source in ("", "/t", "/t/", "/t/*", "/t/**", "/t/*/*.parquet", "/**/part.parquet"):
        assert tb.read(bucket + source).to_dict() == {"x": [1, 2], "k": [1, 2]}, source
    listed = [f"{bucket}/t/k={k}/part.parquet" for k in (2, 1)]
    assert tb.read(listed).to_dict() == {"x": [2, 1], "k": [2, 1]}
    server.system.copy(listed[0], f"{bucket}/t/k=3/part.parquet")
    assert tb.read(f"{bucket}/t").to_dict()["k"] == [1, 2, 3]
    with pytest.raises(tb.FormatError, match="would overwrite the input"):
        tb.scan(f"{bucket}/t").write(listed[0])


def test_an_object_replaced_in_mid_read_is_an_error_even_when_skipping(server, bucket, wide):
    put_parquet(server, url := f"{bucket}/t.parquet", wide.select(["a"]))
    lazy = tb.scan(url, on_error="skip")
    put_parquet(server, url, wide.select(["b"]).rename_columns(["a"]))
    with pytest.raises(tb.FormatError, match=r"t\.parquet: the file has changed"):
        lazy.collect()


def test_storage_options_reach_the_driver_and_travel_with_a_file(server, bucket):
    options = {"key": "other", "secret": "hunter22", "endpoint_url": server.endpoint}
    server.denies = lambda request: "Credential=other/" not in request.headers["Authorization"]
    tb.Frame({"x": [1, 2]}).write(f"{bucket}/a.csv", shards=2, storage_options=options)
    assert tb.read(bucket, storage_options=options).to_dict() == {"x": [1, 2]}
    sent = pickle.loads(pickle.dumps(find_inputs(bucket, options)))
    assert [found.file().read(0, 9) for found in sent] == [b"x\n1\n", b"x\n2\n"]
    for source in (bucket, f"{bucket}/*.csv", f"{bucket}/a-00000-of-00002.csv"):
        with pytest.raises(tb.FormatError, match="no permission to read it"):
            tb.read(source, on_error="skip")
    with pytest.raises(tb.FormatError, match=r"b\.csv: no permission to write it"):
        tb.Frame({"x": [1]}).write(f"{bucket}/b.csv")


def test_what_is_missing_is_named(server, bucket, monkeypatch):
    for source, message in [
        (f"{bucket}/a.csv", r"a\.csv: there is no such file"),
        (f"{bucket}/*.csv", "no file matches"),
        (bucket, "no data files"),
        ("s3://nowhere/a.csv", "there is no bucket 'nowhere'"),
        ("s3://me:pass@lake/a.csv", "no bucket can have this name\nCredentials go in"),
        ("s3://nowhere/*.csv", "there is no bucket 'nowhere'"),
    ]:
        with pytest.raises(tb.FormatError, match=message):
            tb.read(source)
    with pytest.raises(tb.FormatError, match="there is no bucket 'nowhere'"):
        tb.Frame({"x": [1]}).write("s3://nowhere/a.csv", shards=2)
    assert not server.system.exists("nowhere")
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.setattr("fsspec.core.get_filesystem_class", lambda _: __import__("s3fs"))
    with pytest.raises(tb.FormatError, match="needs a driver: pip install s3fs"):
        tb.read(f"{bucket}/a.csv")


@pytest.mark.parametrize(
    "url", ["s3://me:hunter22@lake/a.csv", "s3://me:1/ter22@lake/a.csv", "s3://no/a.csv?t=ter22"]
)
def test_no_traceback_shows_a_secret(bucket, url):
    for action in (tb.read, lambda url: tb.Frame({"x": [1]}).write(url, format="csv")):
        with pytest.raises(tb.FormatError) as caught:
            action(url)
        assert "ter22" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("sftp://me:p@ss/w:rd@host/a.csv", "sftp://host/a.csv"),
        ("https://token@host/a.csv?sig=a/b&c=d", "https://host/a.csv"),
        ("zip://a.csv::ftp://me:12@host/a.zip", "zip://a.csv::ftp://host/a.zip"),
        ("https://host/a.csv?token#part", "https://host/a.csv"),
        ("http://host:80/at@home.csv", None),
        ("abfs://container@account/a?.csv", None),
        ("s3://bucket/day=0?/hour=1/12:00@x.csv", None),
    ],
)
def test_a_url_is_shown_without_its_secrets(url, shown):
    assert shown_url(url) == (shown or url)


def test_a_store_that_fails_at_any_request_shows_the_old_shards_or_the_new(server, bucket):
    """Once every request is refused, the writer can do no more than if it had been killed."""
    old, new = tb.Frame({"x": [1, 2]}), tb.Frame({"x": [7, 8, 9]})
    old.write(url := f"{bucket}/a.csv", shards=2)
    before = server.system.cat(f"{bucket}/a-*")

    def publish():
        name = "a-00000-of-00001.csv"
        output = Output(url, None, None, False, {})
        with output.shared_staging([name]) as staging, staging.attempt(name) as path:
            new.write(path)

    for allowed in itertools.count(2):  # the earlier ones only touch hidden folders
        changes = []

        def denies(request, changes=changes, allowed=allowed):
            changes += [request.method] * (request.method in ("PUT", "DELETE", "POST"))
            return len(changes) > allowed

        server.denies = denies
        try:
            publish()
            break
        except tb.FormatError as error:
            assert "no permission" in str(error)
        server.denies = lambda request: False
        assert tb.read(bucket).to_dict() == old.to_dict()
        if ".a.csv.journal" in keys(server, bucket):
            journal._undo(Output(url, None, None, False, {}).destination.folder, ".a.csv.journal")
            assert server.system.cat(f"{bucket}/a-*") == before
    server.denies = lambda request: False
    assert allowed > 5 and tb.read(f"{bucket}/a-*").to_dict() == new.to_dict()
    assert [key for key in keys(server, bucket) if "/" not in key] == ["a-00000-of-00001.csv"]


@pytest.mark.parametrize("suffix", ["parquet", "csv.gz", "h5"])
def test_named_files_need_only_get_object(server, bucket, suffix):
    frame = tb.Frame({"x": [1, 2]})
    frame.write(f"{bucket}/t/a.{suffix}", shards=2)
    frame.write(odd := f"{bucket}/t/é [1]+%20*.{suffix}")
    server.allow_only_get_object()
    shards = [f"{bucket}/t/a-0000{k}-of-00002.{suffix}" for k in (0, 1)]
    assert tb.read(shards[1]).to_dict() == {"x": [2]}
    assert tb.scan(shards).collect().to_dict() == tb.read(odd).to_dict() == frame.to_dict()


def test_what_needs_a_listing_says_so(server, bucket):
    tb.Frame({"x": [1, 2]}).write(f"{bucket}/t/a.csv", shards=2)
    server.allow_only_get_object()
    for source in ("", "/t/", "/t/*.csv", "/**"):
        with pytest.raises(tb.FormatError, match=r"(?s)has to be listed.*s3:ListBucket"):
            tb.read(bucket + source)
    for source in ("/t", "/t/missing.csv"):
        with pytest.raises(tb.FormatError, match=r"s3:ListBucket\), a folder and a missing file"):
            tb.read(bucket + source)
    server.allow_only_get_object(listed_prefix="t/")
    for source in ("/t", "/t/", "/t/*.csv"):
        assert tb.read(bucket + source).to_dict() == {"x": [1, 2]}, source


def test_a_journal_is_never_passed_over(server, bucket):
    tb.Frame({"x": [1]}).write(f"{bucket}/a.csv", shards=1)
    name = "a-00000-of-00001.csv"
    server.system.pipe_file(f"{bucket}/.tabular-0/{name}", b"x\n0\n")
    fields = {"version": 1, "copies": ".tabular-0", "old": [name], "new": [name]}
    server.system.pipe_file(f"{bucket}/.a.csv.journal", json.dumps(fields).encode())
    server.allow_only_get_object()
    assert tb.read(f"{bucket}/{name}").to_dict() == {"x": [0]}
    server.denies = lambda request: request.path.endswith(".journal")
    with pytest.raises(tb.FormatError, match="no permission to read it"):
        tb.read(f"{bucket}/{name}")


def test_a_range_that_is_short_is_an_error(server, bucket):
    server.system.pipe_file(url := f"{bucket}/a.csv", b"x\n1\n2\n")

    def shorten(request, response):
        if request.method == "GET":
            return type(response)(response.get_data()[:-2], response.status)
        return response

    server.alters = shorten
    with pytest.raises(tb.FormatError, match="4 bytes came, of 6"):
        tb.read(url, on_error="skip")


class LateCopies(MemoryFileSystem):
    """As adlfs, `cp_file` only starts a copy. It ends at the third look, unless it `fails`."""

    protocol, cachable = "late", False
    mv = fsspec.AbstractFileSystem.mv

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.rpartition("://")[2])

    def cp_file(self, source, target):
        self.pending[target] = source, itertools.count(-2), self.fails(source)
        if self.empties_target:
            self.pipe_file(target, b"")

    def info(self, path, **settings):
        source, looks, fails = self.pending.get(path, (None, None, True))
        if not fails and not next(looks):
            self.pipe_file(path, self.cat_file(source))
        return super().info(path, **settings)


@pytest.fixture(params=["az", "late"], ids=["an object store", "a file system"])
def driver(request, monkeypatch):
    """A class of its own for each test, behind `mock://`."""
    state = {"store": {}, "pseudo_dirs": [""], "pending": {}, "empties_target": True}
    state |= {"protocol": request.param, "fails": staticmethod(lambda source: False)}
    driver = type("Driver", (LateCopies,), state)
    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "mock", driver)
    driver().mkdir("/lake")
    return driver


@pytest.mark.parametrize("empties_target", [True, False])
def test_no_source_is_deleted_before_its_copy_has_finished(driver, empties_target):
    driver.empties_target = empties_target
    for rows in [1, 2], [3, 4]:  # the second shards are as long as the first
        tb.Frame({"x": rows}).write("mock://lake/a.csv", shards=2)
        assert tb.read("mock://lake/a-*").to_dict() == {"x": rows}
    assert sorted(driver.store) == [f"/lake/a-0000{k}-of-00002.csv" for k in (0, 1)]


@pytest.mark.parametrize("content", [b"x\n1\n", b"x\n4\n"], ids=["the old shard", "the new one"])
def test_a_copy_that_fails_leaves_the_earlier_shards(driver, monkeypatch, content):
    tb.Frame({"x": [1, 2]}).write("mock://lake/a.csv", shards=2)
    monkeypatch.setattr(folders, "COPY_SECONDS", 0.1)
    driver.fails = lambda self, source: self.cat_file(source) == content
    with pytest.raises(tb.FormatError, match="the store did not finish its copy"):
        tb.Frame({"x": [3, 4]}).write("mock://lake/a.csv", shards=2)
    assert tb.read("mock://lake/a-*").to_dict() == {"x": [1, 2]}


def test_a_transcoded_object_is_read_whole(driver):
    """GCS gives the compressed size, ignores ranges, and sends the plain bytes."""
    text = b"x\n" + b"1\n" * 500
    size = len(gzip.compress(text))
    driver().pipe_file("/lake/a.csv", text)
    details = {"type": "file", "size": size, "contentEncoding": "gzip", "generation": "1"}
    driver.info = lambda self, path: details
    driver.cat_file = lambda self, path, *bounds: text
    driver._open = lambda self, path, **settings: io.BytesIO(text[:size])
    assert len(tb.read("mock://lake/a.csv")) == 500


@pytest.mark.parametrize("driver", ["late"], indirect=True)
def test_a_file_that_is_copied_whole_must_be_whole_and_as_listed(driver):
    driver().pipe_file("/lake/a.csv", b"x\n1\n2\n")
    [found] = find_inputs("mock://lake/a.csv")
    driver().pipe_file("/lake/a.csv", b"x\n3\n4\n")
    with pytest.raises(tb.FormatError, match="has changed"):
        found.file()
    driver._open = lambda self, path, **settings: io.BytesIO(b"x\n3\n")
    with pytest.raises(tb.FormatError, match="2 bytes short"):
        tb.read("mock://lake/a.csv", on_error="skip")


@pytest.fixture
def options(server, bucket):
    """The only credentials that the server takes."""
    server.denies = lambda request: "Credential=other/" not in request.headers["Authorization"]
    return {"key": "other", "secret": "hunter22", "endpoint_url": server.endpoint}


def test_every_reader_passes_on_storage_options():
    for name in [name for name in tb.__all__ if name.startswith(("read", "scan", "load_"))]:
        with pytest.raises(tb.SchemaError, match="maps fsspec's option names"):
            getattr(tb, name)("memory://a", storage_options="anon")


def test_tensors_and_models_take_storage_options(bucket, options):
    weight, given = tb.tensor([2.0, 3.0]), {"storage_options": options}
    tb.export_onnx(lambda x: x * weight, weight, first := f"{bucket}/a.onnx", **given)
    [name] = tb.load_tensors(first, **given)
    tb.save_tensors({name: weight + 1}, second := f"{bucket}/b.onnx", like=first, **given)
    model = tb.load_model(second, **given)
    for each in model, pickle.loads(pickle.dumps(model)):
        assert each(weight).numpy().tolist() == [6, 12]
    with pytest.raises(tb.FormatError, match="it names 2 files"):
        tb.load_model(f"{bucket}/*.onnx", **given)


def test_commands_and_sql_take_storage_options(bucket, options):
    copy = f"copy (select 7 as x) to '{bucket}/a.csv' (storage_options {options})"
    tb.sql(copy)
    a, b = f"{bucket}/a.csv", f"{bucket}/b.parquet"
    reading = [[name, b] for name in ("head", "schema", "describe", "check")]
    for words in ["convert", a, b, "--rejects", f"{bucket}/r.csv"], ["diff", a, b], *reading:
        done = CliRunner().invoke(tabular, [*words, "--storage-options", json.dumps(options)])
        assert done.exit_code == 0, done.output
    done = CliRunner().invoke(tabular, ["head", b, "--storage-options", "secret=hunter22"])
    assert done.exit_code == 2 and "JSON object" in done.output and "hunter" not in done.output
    query = tb.sql(f"from read('{b}', storage_options => {options})")
    assert query.collect().to_dict() == {"x": [7]}


def test_one_file_is_written_with_put_object_alone(server, bucket):
    server.denies = lambda request: request.method != "PUT"
    tb.Frame({"x": [1]}).write(url := f"{bucket}/a.csv")
    server.reset()
    assert tb.read(url).to_dict() == {"x": [1]}


def test_files_lines_and_tar_members_as_rows(server, bucket):
    contents = {"_a.txt": b"x\ny", "b.md": b"", "c.tar": archive(MEMBERS)}
    for name, data in contents.items():
        server.system.pipe(f"{bucket}/{name}", data)
    files = tb.scan(bucket, format="files")
    texts = files.filter(~tb.col("path").str.ends_with(".tar")).collect()
    assert texts.rows() == [(f"{bucket}/_a.txt", b"x\ny"), (f"{bucket}/b.md", b"")]
    assert not server.downloads(".tar")
    assert tb.read(f"{bucket}/*.tar").to_dict() == EXPECTED
    lines = tb.read(f"{bucket}/*.txt", format="lines", source_column="path")
    assert lines.rows() == [(line, f"{bucket}/_a.txt") for line in "xy"]
