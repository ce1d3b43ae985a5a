import gzip
import http.server
import io
import os
import pickle
import random
import threading
import traceback
import zipfile
from contextlib import suppress
from urllib.parse import unquote, urlsplit

import pytest

import tabular as tb
from tabular.formats.protocol import Request
from tabular.formats.read import open_dataset
from tabular.formats.storage import download

NUMBERS = list(range(1000, 1400))
CSV = "".join(f"{line}\n" for line in ["x", *NUMBERS]).encode()
#: It ends with a row, so it would parse.
CUT = 502


class Handler(http.server.BaseHTTPRequestHandler):
    """Each GET gets the next of `server.replies`, and the last repeats. HEAD is refused."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        replies = self.server.replies
        self.server.requests.append((self.path, self.headers))
        self.close_connection = True
        with suppress(ConnectionError):
            self.reply(**(replies.pop(0) if replies[1:] else replies[0]))

    def reply(self, body=CSV, status=200, framing="length", cut=None, ranges=False, **headers):
        if status is None:
            return
        if ranges and (wanted := self.headers["Range"]):
            start = int(wanted.removeprefix("bytes=").removesuffix("-"))
            headers["Content_Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
            status, body = 206 if start < len(body) else 416, body[start:]
        headers |= {
            "length": {"Content_Length": len(body)},
            "chunks": {"Transfer_Encoding": "chunked"},
            "none": {},
        }[framing]
        self.send_response(status)
        for name, value in {**headers, "Connection": "close"}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        sent = body[:cut]
        if framing == "chunks":
            sent = b"%x\r\n%b\r\n" % (len(sent), sent) + b"0\r\n\r\n" * (cut is None)
        self.wfile.write(sent)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def listening():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.base = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def server(listening, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "RETRY_PAUSES", (0, 0, 0, 0))
    listening.requests, listening.replies = [], [{}]
    return listening


@pytest.fixture(params=[None, {"headers": {"Authorization": "hunter22"}}], ids=["urllib", "fsspec"])
def read(request, server):
    def read(*replies, path="/a.csv", **settings):
        server.requests, server.replies = [], list(replies or [{}])
        frame = tb.read(server.base + path, storage_options=request.param, **settings)
        token = "hunter22" if request.param else None
        assert all(headers["Authorization"] == token for _, headers in server.requests)
        return frame.to_dict()["x"]

    return read


@pytest.mark.parametrize("framing", ["length", "chunks", "none"])
def test_a_server_needs_nothing_but_get(server, read, framing):
    tb.Frame({"x": NUMBERS}).write(file := io.BytesIO(), format="parquet")
    assert read({"body": file.getvalue(), "framing": framing}, path="/a.parquet") == NUMBERS
    assert len(server.requests) == (2 if framing == "none" else 1)


def test_compression_by_the_server_is_undone(read):
    once = gzip.compress(CSV)
    for body, path in [(once, "a.csv"), (once, "a.csv.gz"), (gzip.compress(once), "a.csv.gz")]:
        assert read({"body": body, "Content_Encoding": "gzip"}, path=f"/{path}") == NUMBERS
    assert read({"Content_Encoding": "gzip"}) == read({}, path="/a.csv.gz") == NUMBERS
    with pytest.raises(tb.FormatError, match="cut short"):
        read({"body": once[:-20], "Content_Encoding": "gzip"})
    with pytest.raises(tb.FormatError, match="Brotli"):
        read({"Content_Encoding": "br"})


@pytest.mark.parametrize(
    "path",
    [
        "/a b.csv",
        "/é/雪.csv",
        "/a%20b+c.csv",
        "/100%.csv",
        "/[1]*.csv",
        "/a.csv?q=*&r=?&s=é b+c",
        "/a.csv?cast=x::int",
    ],
)
def test_any_character_may_be_in_a_url(server, read, path):
    assert read(path=path) == NUMBERS
    [(asked, _)] = server.requests
    decoded = [unquote(urlsplit(url).path) + unquote(urlsplit(url).query) for url in (asked, path)]
    assert decoded[0].replace("+", " ") == decoded[1].replace("+", " ")
    assert asked.partition("?")[0].count("+") == path.partition("?")[0].count("+")


def test_a_signed_url_is_sent_as_it_is_and_its_query_is_no_part_of_the_name(server):
    server.replies = [{"body": b""}]
    with pytest.warns(tb.TabularWarning, match=r"7e\.jsonl: the file is empty"):
        tb.read(server.base + (path := "/a%2Fb%7e.jsonl?sig%3D%2b|.csv"))
    assert server.requests[0][0] == path


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_is_followed_at_each_attempt(server, read, status):
    moved = {"status": status, "Location": "/new place.csv"}
    assert read(moved, {"status": 503}, moved, {}) == NUMBERS
    assert [path for path, _ in server.requests] == ["/a.csv", "/new%20place.csv"] * 2


@pytest.mark.parametrize(
    "fault",
    [
        *({"status": status} for status in (408, 429, 500, 502, 503, 504, None)),
        *({"cut": CUT, "framing": framing} for framing in ("length", "chunks")),
    ],
    ids=str,
)
def test_a_fault_is_retried_a_few_times(server, read, fault):
    assert read(fault, fault, {}) == NUMBERS
    with pytest.raises(tb.FormatError, match=r"a\.csv: cannot read it, after 5 attempts"):
        read(fault, on_error="skip")
    assert len(server.requests) <= 10  # aiohttp has one retry of its own


@pytest.mark.parametrize("framing", ["length", "chunks", "none"])
@pytest.mark.parametrize("ranges", [False, True])
def test_a_download_that_is_cut_anywhere_is_completed(read, framing, ranges):
    cuts = random.Random(1)
    whole = {"framing": framing, "ranges": ranges, "ETag": '"1"'}
    for first in 1, CUT, len(CSV) - 1:
        second = {**whole, "cut": cuts.randrange(1, len(CSV))}
        assert read({**whole, "cut": first}, {"status": 503}, second, whole) == NUMBERS


def test_a_length_that_was_given_once_is_remembered(read):
    with pytest.raises(tb.FormatError, match="1,500 bytes short"):
        read({"cut": CUT}, {"cut": CUT, "framing": "none"})


def test_a_download_resumes_for_as_long_as_it_advances(server):
    server.replies = [{"cut": 200, "ranges": True, "ETag": '"1"'}]
    assert tb.read(f"{server.base}/a.csv").to_dict() == {"x": NUMBERS}
    asked = [headers["Range"] for _, headers in server.requests]
    assert asked == [None, *(f"bytes={start}-" for start in range(200, len(CSV), 200))]


def test_retry_after_is_obeyed_within_a_bound(read, monkeypatch):
    monkeypatch.setattr(download.time, "sleep", (pauses := []).append)
    busy = [{"status": 429, "Retry_After": value} for value in ("2", "9999", "soon")]
    assert read(*busy, {}) == NUMBERS and pauses == [2, 15, 0]


@pytest.mark.parametrize("header", ["ETag", "Last_Modified", None])
@pytest.mark.parametrize("ranges", [False, True])
def test_two_versions_are_never_joined(server, header, ranges):
    old, new = ({header or "X": value, "ranges": ranges} for value in ('"1"', '"2"'))
    server.replies = [{**old, "cut": CUT}, {**new, "body": CSV.replace(b"1", b"2")}]
    with pytest.raises(tb.FormatError, match="the file has changed"):
        tb.read(f"{server.base}/a.csv", on_error="skip")


def worker_map(function, items):
    return [pickle.loads(pickle.dumps(function))(pickle.loads(pickle.dumps(x))) for x in items]


@pytest.mark.filterwarnings("error::tabular.TabularWarning")
@pytest.mark.parametrize("first", [{}, {"cut": CUT}, {"framing": "none"}], ids=str)
def test_the_same_bytes_with_a_new_time_are_the_same_file(server, first):
    later = [{"Last_Modified": f"t{k}", "ranges": True} for k in range(20)]
    server.replies = [{"Last_Modified": "t", **first}, *later]
    dataset = open_dataset(f"{server.base}/a.csv", worker_map=worker_map)
    assert len(dataset.read(Request())[1]) == len(NUMBERS)


@pytest.mark.parametrize("extent", ["bytes 0-2001/*", "0-2001/2002", "bytes 5-9/10"])
def test_a_content_range_counts_only_in_a_partial_response(read, extent):
    assert read({"Content_Range": extent}) == NUMBERS


def test_a_growing_body_is_fetched_twice(server, read):
    with pytest.warns(tb.TabularWarning, match="may be cut short"):
        rows = read(*({"framing": "none", "body": CSV + b"7\n" * k} for k in range(9)))
    assert rows == [*NUMBERS, 7] and len(server.requests) == 2


@pytest.mark.parametrize("header", ["ETag", "Last_Modified"])
def test_workers_notice_a_file_that_is_replaced_between_their_passes(server, header):
    server.replies = [{header: '"1"'}]
    dataset = open_dataset(f"{server.base}/a.csv", worker_map=worker_map)
    assert len(dataset.read(Request())[1]) == len(NUMBERS)
    server.replies = [{header: '"2"', "body": CSV.replace(b"1", b"2")}]
    with pytest.raises(tb.FormatError, match="the file has changed"):
        dataset.read(Request())


@pytest.mark.parametrize(
    "second", [{"status": 403}, {"body": b"x\n7\n" * 999}], ids=["once", "new"]
)
def test_an_end_that_cannot_be_confirmed_is_a_warning(read, second):
    with pytest.warns(tb.TabularWarning, match="may be cut short"):
        assert read({"framing": "none"}, {"framing": "none", **second}) == NUMBERS


@pytest.mark.parametrize(
    ("status", "message"),
    [(404, "no such file"), (403, "no permission to read it"), (400, "HTTP 400 Bad Request")],
)
def test_a_refusal_is_final_and_shows_no_secret(server, read, status, message):
    path = "/a.csv?hunter" + "22"
    with pytest.raises(tb.FormatError, match=message) as caught:
        read({"status": status}, path=path, on_error="skip")
    assert len(server.requests) == 1
    assert "hunter22" not in "".join(traceback.format_exception(caught.value))


def test_a_login_in_the_url_is_sent(server):
    assert len(tb.read(server.base.replace("//", "//me:pw@") + "/a.csv")) == len(NUMBERS)
    assert server.requests[0][1]["Authorization"] == "Basic bWU6cHc="


def test_options_may_be_given_by_protocol(server):
    options = {"s3": {"anon": True}, "http": {"headers": {"X-Token": "1"}}}
    for given, token in (options, "1"), ({"s3": options["s3"]}, None):
        assert len(tb.read(f"{server.base}/a.csv", storage_options=given)) == len(NUMBERS)
        assert server.requests.pop()[1]["X-Token"] == token


def test_a_member_of_an_archive_is_read_through_a_cache_without_ranges(server):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", CSV)
    server.replies = [{"body": file.getvalue()}]
    assert tb.read(f"zip://a.csv::simplecache::{server.base}/a.zip").to_dict() == {"x": NUMBERS}


def test_a_web_address_is_not_written(server):
    with pytest.raises(tb.FormatError, match="HTTP is only read"):
        tb.Frame({"x": [1]}).write(f"{server.base}/a.csv")
