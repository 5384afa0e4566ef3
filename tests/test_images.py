"""Image files as people have them, and the cache of their pixels."""

import os
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, TINY, make_classes, make_image, refusal
from PIL import Image

from project.data.photos import Photos
from project.errors import UserError
from project.files import cache
from project.files.decode import open_image
from project.files.folders import find_images
from project.files.inputs import decode_inputs

# Four large blocks, so that lossy formats keep them and every turn or mirror differs.
BLOCKS = np.array([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [220, 220, 220]]], np.uint8)
PICTURE = Image.fromarray(BLOCKS.repeat(32, 0).repeat(48, 1))


def assert_reads_as(path, expected, tolerance=6):
    actual = np.asarray(open_image(Path(path)), int)
    assert actual.shape == np.asarray(expected).shape
    assert np.abs(actual - np.asarray(expected)).mean() <= tolerance


@pytest.mark.parametrize("extension", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_exif_orientation(orientation, extension):
    undo = [None, None, "FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE"]
    undo += ["ROTATE_90", "TRANSVERSE", "ROTATE_270"]
    exif = Image.Exif()
    exif[274] = orientation
    PICTURE.transpose(Image.Transpose[undo[orientation]]).save(f"a.{extension}", exif=exif)
    assert_reads_as(f"a.{extension}", PICTURE)


@pytest.mark.parametrize(
    ("mode", "name"), [("L", "a.png"), ("P", "a.png"), ("CMYK", "a.jpg"), ("1", "a.png")]
)
def test_modes(mode, name):
    PICTURE.convert(mode).save(name)
    assert_reads_as(name, PICTURE.convert(mode).convert("RGB"))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_16_bits_are_scaled(name):
    Image.fromarray(np.asarray(PICTURE.convert("L")).astype(np.uint16) * 257).save(name)
    assert_reads_as(name, PICTURE.convert("L").convert("RGB"), tolerance=0)


@pytest.mark.parametrize(
    ("mode", "options"), [("RGBA", {}), ("LA", {}), ("P", {"transparency": 0})]
)
def test_transparency_lies_over_white(mode, options):
    Image.new(mode, (4, 4)).save("a.png", **options)
    assert_reads_as("a.png", Image.new("RGB", (4, 4), "white"), tolerance=0)


@pytest.mark.parametrize(
    "extension", ["JPG", "jpeg", "jfif", "png", "webp", "bmp", "gif", "tif", "avif"]
)
def test_formats(extension):
    PICTURE.save(f"a.{extension}")
    assert find_images(Path()) == [Path(f"a.{extension}")]
    assert_reads_as(f"a.{extension}", PICTURE)


def test_heic():
    assert_reads_as(ROOT / "tests/blocks.heic", PICTURE)


def test_training_and_prediction_see_the_same_whole_picture():
    make_classes("pics", {"red": 1, "blue": 1})
    PICTURE.resize((900, 64)).save("pics/blue/0.png")
    trained = Photos(Path("pics"), image_size=16).images("train").source[0]
    assert (trained == decode_inputs([Path("pics/blue/0.png")], 16, 3)[0]).all()
    assert np.abs(trained[::15, ::15].numpy().astype(int) - BLOCKS).max() < 3  # all four corners


def test_bad_files_are_all_listed_before_training():
    make_classes("pics", {"red": 3, "blue": 3})
    cut = make_image("pics/red/cut.jpg", size=(200, 200))
    cut.write_bytes(cut.read_bytes()[:2000])
    Path("pics/red/empty.png").touch()
    Path("pics/blue/page.jpg").write_text("<html>")
    Path("pics/blue/link.jpg").symlink_to("nowhere")
    message = refusal(f"fit {TINY} --data.root pics")
    assert all(name in message for name in ("cut.jpg", "empty.png", "page.jpg", "link.jpg"))
    assert not Path("runs").exists()


@pytest.mark.parametrize("side", [16_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    png = bytearray(make_image("huge.png").read_bytes())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    Path("huge.png").write_bytes(png)
    with pytest.raises(UserError, match=r"huge\.png: over 250 megapixels"):
        decode_inputs([Path("huge.png")], 32, 3)


def test_a_200_megapixel_photo_is_read():
    Image.new("L", (16_320, 12_240), 90).save("phone.jpg")
    assert decode_inputs([Path("phone.jpg")], 32, 3).unique().tolist() == [90]


@pytest.fixture
def decoded(monkeypatch):
    names = []

    def spy(path, **options):
        names.append(path.name)
        return open_image(path, **options)

    monkeypatch.setattr(cache, "open_image", spy)
    return names


def cached():
    paths = find_images(Path("pics"))
    pixels, _ = cache.cached_pixels(paths, 8, cache.cache_folder(Path("pics"), 8))
    assert (pixels == decode_inputs(paths, 8, 3)).all()


def test_the_cache_decodes_only_what_is_new(decoded):
    for name in "abc":
        make_image(f"pics/{name}.bmp")
    cached()
    cached()
    assert sorted(decoded) == ["a.bmp", "b.bmp", "c.bmp"]
    decoded.clear()
    times = Path("pics/b.bmp").stat()
    make_image("pics/b.bmp", "red")  # the same size, and then the same date
    os.utime("pics/b.bmp", ns=(times.st_atime_ns, times.st_mtime_ns))
    make_image("pics/d.bmp")
    Path("pics/a.bmp").unlink()
    cached()
    assert sorted(decoded) == ["b.bmp", "d.bmp"]
    assert len(list(cache.cache_root().rglob("*.pixels"))) == 1
    assert len(list(Path("pics").iterdir())) == 3


def test_the_cache_recovers_from_a_kill_and_from_damage():
    make_classes("pics", {"red": 3})
    cached()
    (pixels,) = cache.cache_root().rglob("*.pixels")
    pixels.with_name(".half.pixels.123.tmp").write_bytes(b"left by a kill")
    pixels.write_bytes(pixels.read_bytes()[:50])
    cached()
    assert len(list(pixels.parent.glob("*.pixels*"))) == 1


def test_two_runs_at_once_decode_once(decoded):
    make_classes("pics", {"red": 40})
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: cached(), range(2)))
    assert len(decoded) == 40
