"""`Expr.image`, beside Pillow."""

import base64
import io
import re
import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import tabular as tb
from tabular import col
from tabular.frame.batches import stream_batches
from tabular.functions.scalar.images import decoding
from tabular.functions.scalar.images.pillow import pillow
from tests.thresholds import set_thresholds

FILE = col("file")
NOISE = np.random.default_rng(0).integers(0, 256, (24, 36, 4), np.uint8)
RGB = NOISE[..., :3]


def save(pixels, format="png", **settings):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(out := io.BytesIO(), format, **settings)
    return out.getvalue()


def decode(data, size=(24, 36), *arguments, **settings):
    frame = tb.Frame({"file": [data]}).select(FILE.image.decode(size, *arguments, **settings))
    return frame["file"].to_numpy()[0]


def info(data):
    return tb.Frame({"file": [data]}).select(FILE.image.info()).item()


def distance(found, expected):
    return np.abs(found.astype(float) - np.asarray(expected).reshape(found.shape)).max()


def png(height, width, bits, colour_type, rows):
    def chunk(kind, data):
        return struct.pack(f">I4s{len(data)}sI", len(data), kind, data, zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBB3x", width, height, bits, colour_type))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


@pytest.mark.parametrize("format", ["jpeg", "png", "webp", "tiff"])
def test_with_no_resizing_the_pixels_are_pillows(format):
    for source in "RGB", "L", *["CMYK"] * (format in ("jpeg", "tiff")):
        data = save(Image.fromarray(RGB).convert(source), format)
        for mode in "RGB", "RGBA", "L", "LA":
            expected = Image.open(io.BytesIO(data)).convert("RGB").convert(mode)
            assert distance(decode(data, mode=mode), expected) == 0


def test_an_image_of_several_memory_blocks():
    tall = np.tile(RGB[:, :2], (90, 1024, 1))
    assert np.array_equal(decode(save(tall, "tiff"), 2, crop=(2158, 2046, 2, 2)), RGB[22:, :2])


@pytest.mark.parametrize("filter", ["bilinear", "bicubic", "lanczos"])
def test_resizing_is_pillows_in_floats(filter):
    def resized(size, box):
        planes = (Image.fromarray(RGB[..., k].astype(np.float32)) for k in range(3))
        sampling = Image.Resampling[filter.upper()]
        return np.stack([plane.resize(size[::-1], sampling, box) for plane in planes], -1)

    for size in (1, 1), (7, 11), (24, 9), (50, 41):
        for crop, box in (None, None), ((2.5, 3, 20, 9.25), (3, 2.5, 12.25, 22.5)):
            settings, expected = {"crop": crop, "resample": filter}, resized(size, box)
            assert distance(decode(save(RGB), size, **settings), expected.clip(0, 255)) < 0.501
            assert distance(decode(save(RGB), size, dtype="float32", **settings), expected) < 0.01


def test_fits_and_crops():
    data = save(RGB)
    assert np.array_equal(decode(data, 24, fit="crop"), RGB[:, 6:30])
    assert np.array_equal(decode(data, 36, fit="pad"), np.pad(RGB, [(6, 6), (0, 0), (0, 0)]))
    assert np.array_equal(decode(data, (12, 18), crop=0.5), RGB[6:18, 9:27])
    odd = Image.fromarray(RGB[:, :35])
    assert np.array_equal(decode(save(odd), 24, fit="crop"), RGB[:, 5:29])
    centre = ImageOps.fit(odd, (9, 9), Image.Resampling.BILINEAR)
    assert distance(decode(save(odd), 9, fit="crop"), centre) <= 1
    square = np.tile(RGB[:20, :20], (5, 5, 1))  # 0.07 * 100 is not quite 7
    assert np.array_equal(decode(save(square), 7, crop=0.07, fit="exact"), square[46:53, 46:53])
    assert np.array_equal(decode(data, (8, 12), resample="nearest"), RGB[1::3, 1::3])
    with pytest.raises(tb.ComputeError, match="it is 24 by 36 pixels, but size= is 36 by 24"):
        decode(data, (36, 24), fit="exact")
    boxes = [[1, 2, 3, 4], [21, 32, 3, 4], [22, 0, 3, 4], None]
    frame = tb.Frame({"file": [data] * 4, "box": boxes})
    found = frame.select(FILE.image.decode((3, 4), crop="box", strict=False))["file"].to_list()
    assert found == [RGB[1:4, 2:6].tolist(), RGB[21:, 32:].tolist(), None, None]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_upright(orientation):
    (exif := Image.Exif())[274] = orientation
    for format in "jpeg", "png", "webp", "tiff":
        data = save(RGB, format, exif=exif)
        upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
        assert (info(data)["height"], info(data)["width"]) == upright.shape[:2]
        assert np.array_equal(decode(data, (5, 7), crop=(1, 2, 5, 7)), upright[1:6, 2:9])
        assert distance(decode(data, 30, fit="pad"), decode(save(upright), 30, fit="pad")) <= 1
    assert np.array_equal(decode(save(RGB, exif=exif), orient=False), RGB)


def test_a_large_jpeg_is_decoded_small():
    smooth = Image.fromarray(RGB[:4, :5]).resize((333, 251), Image.Resampling.BICUBIC)
    data = save(smooth, "jpeg", quality=95)
    for crop in None, (50, 101, 201, 200):
        quick, exact = (decode(data, 20, crop=crop, draft=draft) for draft in (True, False))
        assert 0 < distance(quick, exact) < 12


def test_palettes_and_alpha():
    indexed = Image.fromarray(RGB).quantize(7)
    assert distance(decode(save(indexed)), indexed.convert("RGB")) == 0
    assert distance(decode(save(indexed), (12, 18), "P"), np.asarray(indexed)[1::2, 1::2]) == 0
    hidden = decode(save(indexed, transparency=3))[np.asarray(indexed) == 3]
    assert hidden.size and (hidden == 255).all()
    half = save(np.array([[[255, 0, 0, 255], [0, 255, 0, 0]]], np.uint8))
    assert decode(half, (1, 2), background=(1, 2, 3)).tolist() == [[[255, 0, 0], [1, 2, 3]]]
    assert decode(half, (1, 2), background=None).tolist() == [[[255, 0, 0], [0, 255, 0]]]
    assert decode(half, 1, "RGBA").tolist() == [[[255, 0, 0, 128]]]
    with pytest.raises(tb.ComputeError, match="has no palette"):
        decode(half, 1, "P")


def test_deep_images_are_never_clipped():
    deep = RGB[..., 0].astype(np.uint16) * 257
    for data in save(deep), save(deep, "tiff"), save(deep.astype(">u2"), "tiff"):
        assert distance(decode(data, mode="L", dtype="uint16"), deep) == 0
        assert distance(decode(data, lossy=True), np.stack([RGB[..., 0]] * 3, -1)) == 0
        assert (
            distance(decode(data, 9, "L", dtype="int32") / 257, decode(data, 9, "L", lossy=True))
            < 0.6
        )
        with pytest.raises(tb.ComputeError, match=r"uint16, from \d+ to \d+, which uint8 cannot"):
            decode(data)
    for values in np.float32([[-0.5, np.nan, 1e9]]), np.int32([[-5, 0, 2**30 + 1]]):
        found = decode(data := save(values, "tiff"), (1, 3), "L", dtype=values.dtype)
        assert np.array_equal(found[..., 0], values, equal_nan=True)
        with pytest.raises(tb.ComputeError, match="cannot hold"):
            decode(data, lossy=True)
    colour = png(1, 1, 16, 2, b"\0\1\2\3\4\5\6")
    assert decode(colour, 1, lossy=True).tolist() == [[[1, 3, 5]]]
    with pytest.raises(tb.ComputeError, match="its colours have 16 bits"):
        decode(colour, 1, dtype="uint16")


@pytest.mark.parametrize("format", ["png", "webp", "tiff"])
def test_a_frame_must_be_chosen(format):
    more = {"save_all": True, "append_images": [Image.fromarray(~RGB)], "lossless": True}
    data = save(RGB, format, **more)
    assert list(info(data).values()) == [format, 24, 36, "RGB", 8, 2, 1]
    assert np.array_equal(decode(data, frame=1), ~RGB)
    for frame, message in (None, "it has 2 frames"), (2, "no frame 2"):
        with pytest.raises(tb.ComputeError, match=message):
            decode(data, frame=frame)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_broken_images_and_other_formats_are_null_unless_strict():
    good = [save(RGB, format) for format in ("jpeg", "png", "webp", "tiff")]
    cut = [data[: len(data) * k // 10] for data in good for k in (0, 1, 5, 9)]
    rows = [*good, *cut, save(RGB, "gif"), save(RGB, "bmp"), b"%!PS-Adobe-3.0 EPSF-3.0\n", None]
    found = tb.Frame({"file": rows}).select(FILE.image.decode(4, strict=False).is_not_null())
    assert found["file"].to_list() == [True] * 4 + [False] * 20


@pytest.mark.parametrize("suffix", ["tfrecord", "parquet"])
def test_an_error_names_the_file_and_the_row(tmp_path, suffix):
    rows = [save(RGB + k, "jpeg") for k in range(8)]
    rows[6] = rows[6][:-300]
    frame = tb.Frame({"file": rows, "id": list("abcdefgh")})
    frame.write(tmp_path / f"s.{suffix}", shards=2)
    query = tb.scan(tmp_path).filter(col("id") != "e").select(FILE.image.decode(4))
    runs = query.collect, lambda: list(query.batches(2)), lambda: query.write(tmp_path / "o.arrow")
    for run in runs:
        message = rf"00001-of-00002\.{suffix}, row 2 \(id 'g'\): .*truncated"
        with pytest.raises(tb.ComputeError, match=message) as caught:
            run()
        assert caught.value.row == 2
    with pytest.raises(tb.ComputeError, match=r"^row 6 \(id 'g'\)"):
        frame.select(FILE.image.decode(4))
    (tmp_path / "bad.jpg").write_bytes(b"<html>")
    with pytest.raises(tb.ComputeError, match=r"bad\.jpg: .*not JPEG, PNG, WebP or TIFF"):
        tb.scan(tmp_path / "*.jpg", format="files").select(col("bytes").image.info()).collect()


def test_an_error_names_the_row_of_its_own_column_and_only_the_settings_given():
    frame = tb.Frame({"caption": ["", "x"], "mask": [b"", b"m"], "file": [save(RGB), b""]})
    with pytest.raises(tb.ComputeError, match=r"^row 1 .*decode\(file, size=\(2, 2\)\): .*empty"):
        frame.select(FILE.image.decode(2))
    with pytest.raises(tb.ComputeError) as caught:
        frame.head(1).select(FILE.bin.slice(1).image.decode(2))
    assert caught.value.path is caught.value.row is None


def test_the_checksums_of_a_png_are_verified():
    data = png(1, 2, 8, 0, b"\0\1\2")
    forged = png(1, 2, 8, 0, b"\0\1\3")[:-16] + data[-16:]
    with pytest.raises(tb.ComputeError, match="checksum"):
        decode(forged)


def test_a_huge_size_is_refused_from_the_header():
    bomb = png(200_000, 100_000, 8, 2, b"")
    assert info(bomb)["height"] == 200_000
    for strict in True, False:
        with pytest.raises(tb.LimitError, match=r"row 0: .*200,000 by 100,000 pixels"):
            decode(bomb, strict=strict)
    with pytest.raises(tb.LimitError, match="a side may have at most 1,000,000"):
        decode(png(1, 100_000_000, 8, 2, b""))
    with pytest.raises(tb.LimitError, match="max_pixels="):
        decode(save(RGB), 2, max_pixels=100)
    with pytest.raises(tb.LimitError, match="more than the memory"):
        tb.Frame({"file": [bomb] * 99_999}).select(FILE.image.decode(10_000))


def test_few_images_are_held_at_a_time(tmp_path, monkeypatch):
    set_thresholds(python_block_bytes=5 * 8 * 8 * 3)
    counts, each = [], decoding.for_each_image
    monkeypatch.setattr(
        decoding, "for_each_image", lambda x, *rest: counts.append(len(x)) or each(x, *rest)
    )
    frame = tb.Frame({"file": [save(np.full((2, 2), k, np.uint8)) for k in range(40)]})
    frame.write(path := tmp_path / "a.tfrecord")
    pixels = FILE.image.decode(8)
    first, expected = pixels.tensor[0, 0, 0], list(range(40))
    for query in frame.lazy(), tb.scan(path):
        decoded = query.select(pixels)
        for source in decoded, decoded.filter(FILE.is_not_null()):
            cells = (x["file"].values.numpy() for x in stream_batches(source._plan))
            assert np.concatenate([*cells])[:, 0, 0, 0].tolist() == expected
        assert query.select(first.sum()).collect().item() == sum(expected)
    assert frame.select(first)["file"].to_list() == expected
    assert max(counts) <= 5 and sum(counts) == 7 * 40


def test_encoding():
    def again(cells, format, mode, **settings):
        files = tb.Frame({"file": cells[None]}).select(FILE.image.encode(format, **settings))
        assert Image.open(io.BytesIO(files.item())).format == format.upper()
        return distance(decode(files.item(), mode=mode, dtype=cells.dtype), cells)

    for format in "png", "webp", "tiff":
        for channels, mode in enumerate(["L", "LA", "RGB", "RGBA"], 1):
            assert again(NOISE[..., :channels], format, mode) == 0
    assert again(NOISE[..., 0] * np.uint16(200), "png", "L") == 0
    assert again(NOISE[..., 0] / np.float32(7), "tiff", "L") == 0
    assert again(NOISE[..., 0], "jpeg", "L") < again(NOISE[..., 0], "jpeg", "L", quality=20)
    for cells, format in (NOISE, "jpeg"), (RGB / 255, "png"), (RGB.T, "png"):
        with pytest.raises(tb.SchemaError, match=f"{format} cannot hold"):
            again(cells, format, "RGB")


def test_sql():
    query = """select image_info(image_encode(image_decode(file, [3, 4], 'L'), 'webp')).width,
        image_decode(file, 1, crop := box, fit := 'exact')[1][1][2] from t"""
    frame = tb.Frame({"file": [save(RGB)], "box": [[2, 3, 1, 1]]})
    assert tb.sql(query, {"t": frame}).collect().rows() == [(4, RGB[2, 3, 1])]


def test_bad_settings_and_a_missing_library(monkeypatch):
    for settings in {"size": None}, {"size": 0}, {"mode": "rgb"}, {"crop": 2}, {"dtype": "int8"}:
        with pytest.raises(tb.SchemaError, match=next(iter(settings))):
            decode(b"", **settings)
    with pytest.raises(tb.SchemaError, match="the bytes of an image file, not string"):
        decode("cat.jpg")
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    pillow.cache_clear()
    with pytest.raises(tb.TabularError, match=r"pip install '\.\[images\]'"):
        FILE.image.info()
    assert "<img" not in tb.Frame({"x": RGB[None]})._repr_html_()


def test_a_notebook_shows_thumbnails():
    wide = save(np.zeros((100, 400), np.uint8), "tiff")
    files = [wide, b"\xff\xd8\xff<b>"]
    columns = {"file": files, "hub": [{"bytes": x, "path": "a"} for x in files]}
    html = tb.Frame({**columns, "cell": np.stack([RGB] * 2), "small": NOISE[:2]})._repr_html_()
    found = re.findall(r'src="data:image/png;base64,([^"]+)"', html)
    pictures = [Image.open(io.BytesIO(base64.b64decode(text))) for text in found]
    assert [x.size for x in pictures] == [(96, 24), (96, 24), (36, 24), (36, 24)]
    assert np.array_equal(pictures[2], RGB) and "<b>" not in html
