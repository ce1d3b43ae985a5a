"""A write that is stopped at any step leaves the earlier output or the new one, never a mixture."""

import glob
import itertools
import json
import os
import threading

import pytest

import tabular as tb
from tabular.formats.commit.write_rows import write_morsels
from tabular.formats.protocol import given_morsel
from tabular.formats.storage import sources
from tests.faults.children import KILLED, die, in_child, needs_linux

pytestmark = needs_linux
OLD, NEW = {"x": [1, 2, 3]}, {"x": [7, 8, 9]}


def interrupt():
    raise KeyboardInterrupt


def fail():
    raise OSError(5, "failed")


def stop_at(patch, step, stop, and_after=False):
    """Call `stop` in place of a change to the file system."""
    steps = itertools.count()

    def stopping(change):
        def call(*given, **named):
            if (now := next(steps)) == step or (and_after and now > step):
                stop()
            return change(*given, **named)

        return call

    for name in ("replace", "unlink", "link"):
        patch.setattr(os, name, stopping(getattr(os, name)))


def visible(source="."):
    try:
        return tb.read(source).to_dict()
    except tb.FormatError as error:
        assert any(s in error.reason for s in ("no data files", "no file matches", "not finished"))
        return None


@pytest.mark.parametrize("name", ["a.parquet", "a.csv.gz", "a.h5"])
def test_a_kill_among_the_rows_leaves_the_old_file(name):
    old = tb.Frame(OLD)
    old.write(name)
    morsels = [*[given_morsel(tb.Frame(NEW)._batch)] * 20, lambda _: die()]
    assert in_child(lambda: write_morsels(iter(morsels), old.schema, name)) is KILLED
    assert visible() == visible("*") == OLD


@pytest.mark.parametrize(("before", "after"), [(0, 2), (2, 2), (2, 1)])
def test_a_kill_at_any_step_of_publishing_shards(monkeypatch, before, after):
    tb.Frame(NEW).write("warm.arrow")

    def doomed(step):
        stop_at(monkeypatch, step, die)
        tb.Frame(NEW).write("a.arrow", shards=after)

    seen = []
    for step in itertools.count():
        os.mkdir(folder := f"../{os.path.basename(os.getcwd())}+")
        os.chdir(folder)
        if before:
            tb.Frame(OLD).write("a.arrow", shards=before)
        if in_child(lambda step=step: doomed(step)) is not KILLED:
            break
        seen.append(visible())
        assert visible("a-*") == seen[-1]
        if names := sorted(glob.glob("a-*")):  # as a shell would give them
            assert visible(names) in (seen[-1], None)
        tb.Frame({"x": [0]}).write("a.arrow", shards=1)
        assert glob.glob("*") + glob.glob(".*journal") == ["a-00000-of-00001.arrow"]
    published = (seen := [*seen, visible()]).index(NEW)
    assert published > 2 * after
    assert seen == [OLD if before else None] * published + [NEW] * (len(seen) - published)


@pytest.mark.parametrize("has_links", [True, False])
@pytest.mark.parametrize(("stop", "and_after"), [(interrupt, False), (fail, False), (fail, True)])
def test_a_failure_at_any_step_keeps_the_old_shards(monkeypatch, stop, and_after, has_links):
    if not has_links:
        monkeypatch.setattr(os, "link", lambda *_: fail())
    tb.Frame(OLD).write("a.arrow", shards=3)
    names = sorted(os.listdir())
    for step in itertools.count():
        with monkeypatch.context() as patch:
            stop_at(patch, step, stop, and_after)
            try:
                tb.Frame(NEW).write("a.arrow", shards=2)
                break
            except (tb.FormatError, KeyboardInterrupt):
                pass
        if stop is interrupt and visible() == NEW:  # it came while tidying up
            break
        assert visible() == OLD
        assert and_after or sorted(os.listdir()) == names
    assert step >= (2 if stop is fail else 10) and visible() == NEW


def test_shards_that_are_published_during_a_listing_are_not_mixed_in(monkeypatch):
    tb.Frame(OLD).write("a.arrow", shards=3)
    listing, calls = sources.list_local, itertools.count()

    def torn(name, every):
        entries = listing(name, every)
        if next(calls):
            return entries
        tb.Frame(NEW).write("a.arrow", shards=3)
        return entries[:1] + listing(name, every)[1:]

    monkeypatch.setattr(sources, "list_local", torn)
    assert visible() == NEW


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.csv", "a.jsonl", "a.tfrecord"])
def test_shards_that_are_replaced_after_a_scan_are_an_error(name):
    tb.Frame(OLD).write(name, shards=2)
    lazy = tb.scan(".", on_error="skip")
    tb.Frame(NEW).write(name, shards=2)
    with pytest.raises(tb.FormatError, match="has changed"):
        lazy.collect()


def test_writers_of_one_output_take_turns():
    def write(k):
        for _ in range(5):
            tb.Frame({"x": [k] * 6}).write("a.arrow", shards=k)

    writers = [threading.Thread(target=write, args=[k]) for k in (2, 3, 6)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert visible() == {"x": [len(os.listdir())] * 6}


def test_a_journal_cannot_name_files_outside_its_folder():
    os.mkdir("out")
    tb.Frame(OLD).write("mine.arrow")
    with open("out/.a.arrow.journal", "w") as journal:
        fields = {"version": 1, "copies": ".tabular-0", "old": [], "new": ["../mine.arrow"]}
        json.dump(fields, journal)
    with pytest.raises(tb.FormatError, match="journal of an unfinished write is damaged"):
        tb.Frame(NEW).write("out/a.arrow", shards=2)
    assert visible("mine.arrow") == OLD
