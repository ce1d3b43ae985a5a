"""An epoch over JPEGs in TFRecord shards, resized and in shuffled batches, beside tf.data."""

import io
from functools import partial

import numpy as np
from PIL import Image

import tabular as tb
from tabular.devices.pool import thread_count
from tests.benchmarks.data import cached
from tests.benchmarks.harness import Case
from tests.benchmarks.tfrecord_cases import serving

SIDE, BATCH, BUFFER, SHARDS = 224, 64, 1024, 8
#: The pictures of each case, and their usual sizes. The first are ImageNet's.
SETS = {
    "photos of 500 pixels": (2000, [(500, 375), (375, 500), (500, 333), (400, 300)]),
    "photos of 1,600 pixels": (250, [(1600, 1200), (1200, 1600), (1600, 1067)]),
}


def photo(random, size):
    """Detail at several scales, which takes about as many bytes as a photograph."""
    image = Image.fromarray(random.integers(0, 256, (5, 5, 3), np.uint8)).resize(size)
    for cell, share in (16, 0.3), (2, 0.15):
        noise = random.integers(0, 256, (size[1] // cell, size[0] // cell), np.uint8)
        image = Image.blend(image, Image.fromarray(noise).resize(size).convert("RGB"), share)
    return image


def write_shards(settings, count, sizes, folder):
    random, files = np.random.default_rng(settings.seed), []
    scenes = [photo(random, sizes[k % len(sizes)]) for k in range(24)]
    for k in range(max(int(count * settings.scale), SHARDS)):
        scene, (left, top) = scenes[k % len(scenes)], random.integers(0, 24, 2).tolist()
        scene.crop((left, top, *scene.size)).save(out := io.BytesIO(), "jpeg", quality=90)
        files.append(out.getvalue())
    folder.mkdir()
    tb.Frame({"id": range(len(files)), "jpeg": files}).write(folder / "x.tfrecord", shards=SHARDS)


def epoch(shards):
    query = tb.scan(shards, schema={"id": tb.int64, "jpeg": tb.binary})
    query = query.select("id", pixels=tb.col("jpeg").image.decode(SIDE))
    batches = query.batches(BATCH, shuffle=True, seed=0, buffer_rows=BUFFER)
    patches = [(x["id"].copy(), x["pixels"][:, :32, :32].copy()) for x in batches]
    return [*map(np.concatenate, zip(*patches, strict=True))]


def agree(answer, ours, _):
    """Only ours is antialiased, so single pixels differ."""
    with np.load(answer) as saved:
        sides = [ours, list(saved.values())]
    for ids, _ in sides:
        assert sorted(ids) == list(range(len(ours[0]))) != ids.tolist()
    mine, theirs = (patches[ids.argsort()].mean(axis=(1, 2)) for ids, patches in sides)
    assert np.abs(mine - theirs).max() < 3


def cases(settings):
    answer = settings.folder / "patches.npz"
    for name, (count, sizes) in SETS.items():
        write = partial(write_shards, settings, count, sizes)
        shards = str(cached(settings, f"photos-{sizes[0][0]}", write) / "*.tfrecord")
        with serving("images_peer.py", shards, SIDE, BATCH, BUFFER, thread_count()) as run:
            peers = {"tf.data": partial(run, answer)}
            yield Case(name, partial(epoch, shards), peers, partial(agree, answer))
