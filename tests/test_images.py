"""Image files as people have them, and the cache of their pixels."""

import os
import struct
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, TINY, make_classes, make_image, refusal, run_cli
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
    trained = np.asarray(Photos(Path("pics"), image_size=16).images("train").source[0], int)
    assert (trained == decode_inputs([Path("pics/blue/0.png")], 16, 3)[0].numpy()).all()
    assert np.abs(trained[::15, ::15] - BLOCKS).max() < 3  # all four corners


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


def png_of_16_bit_colours(path, values):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = b"IHDR" + struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    parts = map(chunk, (header, b"IDAT" + rows, b"IEND"))
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("is_colour", [False, True])
def test_one_scale_from_the_training_images_serves_prediction_too(bits, is_colour):
    def save(path, share):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        values = np.full((8, 8, 3), round(share * (2**bits - 1)), np.uint16)
        png_of_16_bit_colours(path, values) if is_colour else Image.fromarray(values[..., 0]).save(
            path
        )

    for number in range(4):
        save(f"pics/dim/{number}.png", 0.2 + number / 100)
        save(f"pics/lit/{number}.png", 0.8 + number / 100)
    source = Photos(Path("pics"), image_size=8).images("train").source
    assert [source[row].getpixel((0, 0))[0] for row in (0, 4)] == [51, 204]
    run_cli(f"fit {TINY} --data.root pics")
    save("a.png", 0.22)
    save("b.png", 0.82)
    assert [" dim " in run_cli(f"predict --input {name}.png") for name in "ab"] == [True, False]


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_white_on_transparency_stays_visible(mode):
    image = Image.new("RGBA", (8, 8), (255, 255, 255, 0))
    image.paste((255, 255, 255, 240), (0, 0, 4, 8))
    image.convert(mode).save("a.png")
    pixels = np.asarray(open_image(Path("a.png")), int)
    assert pixels[0, 0, 0] - pixels[0, 7, 0] > 100


@pytest.mark.parametrize("resolution", ["0002 00000003 37320000", "0005 00000001 7fffffff"])
def test_an_odd_exif_tag_spoils_neither_picture_nor_orientation(resolution):
    entries = bytes.fromhex(f"0112 0003 00000001 0006 0000 011a {resolution}")
    exif = b"Exif\0\0MM\0*\0\0\0\x08\0\x02" + entries + bytes(4)
    PICTURE.transpose(Image.Transpose.ROTATE_90).save("a.jpg", exif=exif)
    with warnings.catch_warnings(action="ignore"):
        assert_reads_as("a.jpg", PICTURE)


def test_a_large_colour_profile():
    PICTURE.save("a.png", icc_profile=bytes(2_000_000))
    assert_reads_as("a.png", PICTURE)


@pytest.fixture
def decoded(monkeypatch):
    names = []

    def spy(path, *options):
        names.append(path.name)
        return open_image(path, *options)

    monkeypatch.setattr(cache, "open_image", spy)
    return names


def cached(count=None):
    paths = find_images(Path("pics"))[:count]
    photos = cache.cached_photos(paths, 8, cache.cache_folder(Path("pics"), 8), slice(None))
    assert (photos.pixels[photos.rows] == decode_inputs(paths, 8, 3)).all()
    return cache.cache_folder(Path("pics"), 8) / "pixels"


def test_the_cache_works_in_proportion_to_the_change(decoded):
    for name in "abc":
        make_image(f"pics/{name}.bmp")
    before = cached().stat()
    cached(count=1)  # a subset evicts nothing
    os.utime("pics/c.bmp", (0, 0))
    cached()
    assert sorted(decoded) == ["a.bmp", "b.bmp", "c.bmp"]
    decoded.clear()
    times = Path("pics/b.bmp").stat()
    make_image("pics/b.bmp", "red")  # the same size, and then the same date
    os.utime("pics/b.bmp", ns=(times.st_atime_ns, times.st_mtime_ns))
    make_image("pics/d.bmp")
    Path("pics/a.bmp").unlink()
    after = cached().stat()
    assert sorted(decoded) == ["b.bmp", "d.bmp"]
    assert (after.st_ino, after.st_size) == (before.st_ino, before.st_size * 5 // 3)
    assert len(list(Path("pics").iterdir())) == 3


@pytest.mark.parametrize("name", ["pixels", "pixels.keys", "files", "files.keys"])
@pytest.mark.parametrize("kept", [0, 2, 50, -5])
def test_the_cache_recovers_from_a_kill_at_any_byte(name, kept):
    make_classes("pics", {"red": 3})
    path = cached().with_name(name)
    path.write_bytes(path.read_bytes()[:kept])
    cached()
    cached()


def test_a_cache_that_cannot_be_written_gets_one_line():
    make_classes("pics", {"red": 3, "blue": 3})
    Path(os.environ["XDG_CACHE_HOME"]).touch()
    (line,) = refusal(f"fit {TINY} --data.root pics").splitlines()
    assert "set XDG_CACHE_HOME" in line


def test_two_runs_at_once_decode_once(decoded):
    make_classes("pics", {"red": 40})
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: cached(), range(2)))
    assert len(decoded) == 40
