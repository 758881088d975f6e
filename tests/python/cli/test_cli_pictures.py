"""The tensors that `snug run` makes of pictures, against Pillow."""

import struct
import zlib

import ml_dtypes
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from program import snug as snug
from support import random

ANY_SIZE = [1, "height", "width", 3]

# The first column and row of each pass of an interlaced PNG, and its steps across and down.
ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2)]
ADAM7 += [(0, 1, 1, 2)]


def noise(channels=3, dtype=np.uint8):
    return np.random.default_rng(1).integers(0, np.iinfo(dtype).max, (29, 43, channels), dtype)


def save(snug, image, name="x.png", **options):
    image.save(snug.folder / name, **options)
    return name


def pixels(snug, file, *flags):
    return snug.echo(file, np.float32, ANY_SIZE, "--scale", 1, *flags)[0]


def assert_as_pillow(snug, file, tolerance=0):
    expected = ImageOps.exif_transpose(Image.open(snug.folder / file)).convert("RGBA")
    np.testing.assert_allclose(pixels(snug, file), np.asarray(expected)[..., :3], atol=tolerance)


def png(header, data):
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", *header), b"IDAT" + zlib.compress(data), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


@pytest.mark.parametrize(
    ("mode", "options"),
    [(mode, {}) for mode in ["1", "L", "LA", "P", "RGB", "RGBA"]]
    + [("P", {"bits": 4}), ("P", {"transparency": bytes(range(99))}), ("L", {"transparency": 9})],
)
def test_png(snug, mode, options):
    image = Image.fromarray(noise(4))
    image = image.convert("RGB").quantize(16) if mode == "P" else image.convert(mode)
    assert_as_pillow(snug, save(snug, image, **options))


@pytest.mark.parametrize(("colour_type", "channels"), [(0, 1), (2, 3), (4, 2), (6, 4)])
def test_interlaced_png_keeps_16_bits(snug, colour_type, channels):
    samples = noise(channels, np.uint16)
    rows = [row for x, y, across, down in ADAM7 for row in samples[y::down, x::across]]
    data = b"".join(b"\0" + row.astype(">u2").tobytes() for row in rows)
    file = snug.write("x.png", png((43, 29, 16, colour_type, 0, 0, 1), data))
    expected = samples[..., [0, 1, 2] if channels > 2 else [0, 0, 0]] / 257
    np.testing.assert_allclose(pixels(snug, file), expected, rtol=1e-6)
    if channels > 1:  # Pillow keeps the high byte of these, but clips plain grey.
        assert_as_pillow(snug, file, tolerance=1)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
def test_jpeg(snug, mode, progressive):
    image = Image.frombytes("CMYK", (43, 29), noise(4).tobytes()).convert(mode)
    file = save(snug, image, "misnamed.png", format="JPEG", progressive=progressive)
    assert_as_pillow(snug, file, tolerance=1)


@pytest.mark.parametrize(
    ("name", "orientation"), [("x.jpg", code) for code in range(10)] + [("x.png", 6)]
)
def test_exif_orientation(snug, name, orientation):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[ExifTags.Base.Orientation] = orientation
    assert_as_pillow(snug, save(snug, Image.fromarray(noise()), name, exif=exif), tolerance=1)


@pytest.mark.parametrize("size", [(7, 9), (64, 50), (10, 90), (29, 20), (1, 1)])
@pytest.mark.parametrize(("fit", "kind"), [("stretch", "bilinear"), ("crop", "bicubic")])
def test_resize(snug, size, fit, kind):
    samples = noise() // 2 + 64  # clear of the ends, where overshoot is clipped
    flags = ["--size", "{}x{}".format(*size), "--fit", fit, "--filter", kind]
    resize = ImageOps.fit if fit == "crop" else Image.Image.resize
    planes = [Image.fromarray(np.float32(samples[..., channel])) for channel in range(3)]
    expected = [resize(plane, size[::-1], Image.Resampling[kind.upper()]) for plane in planes]
    actual = pixels(snug, save(snug, Image.fromarray(samples)), *flags)
    np.testing.assert_allclose(actual, np.dstack(expected), atol=0.01)


def test_normalisation(snug):
    file = save(snug, Image.fromarray(noise()))
    flags = ["--channels", "BGR", "--mean", "-0.1, 0.2,0.3", "--std=1/2"]
    expected = (noise()[..., ::-1] / 255 - [-0.1, 0.2, 0.3]) / 0.5
    actual = snug.echo(file, np.float32, ["n", "c", "h", "w"], *flags)
    np.testing.assert_allclose(actual, expected.transpose(2, 0, 1)[None], atol=1e-6)
    actual = snug.echo(file, np.float32, ["n", "h", "w", "c"], *flags, "--layout", "nhwc")
    np.testing.assert_allclose(actual, expected[None], atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "mode", "order"),
    [
        (["n", 3, 8, 6], "RGB", (2, 0, 1)),
        ([1, 8, 6, 3], "RGB", (0, 1, 2)),
        ([3, 8, 6], "RGB", (2, 0, 1)),
        ([1, 1, 8, 6], "L", (0, 1)),
        ([8, 6, 1], "L", (0, 1)),
        ([8, 6], "L", (0, 1)),
    ],
)
def test_the_input_decides_size_layout_and_channels(snug, shape, mode, order):
    image = Image.fromarray(noise())
    expected = np.transpose(image.convert(mode).resize((6, 8), Image.Resampling.BILINEAR), order)
    actual = snug.echo(save(snug, image), np.float32, shape)
    np.testing.assert_allclose(actual.squeeze() * 255, expected, atol=1)


@pytest.mark.parametrize(
    ("dtype", "mean", "scale"),
    [
        (np.uint8, 0, None),
        (np.int8, 128, None),
        (np.int64, 200, None),
        (np.float16, 0.5, 1 / 255),
        (np.float16, 0, 2.0**-25),
        (ml_dtypes.bfloat16, 300, 3),
    ],
)
def test_element_types(snug, dtype, mean, scale):
    flags = ["--mean", mean] + (["--scale", scale] if scale else [])
    actual = snug.echo(save(snug, Image.fromarray(noise())), dtype, ANY_SIZE, *flags)
    expected = (noise().astype(float) * (scale or 1) - mean).astype(dtype)
    np.testing.assert_array_equal(actual.view(dtype)[0], expected)


@pytest.mark.parametrize(
    ("dtype", "shape", "flags", "cause"),
    [
        (np.float32, [5], "", "2, 3 or 4 axes"),
        (np.float32, [1, 4, 8, 8], "", "has 4 channels, not the picture's 3"),
        (np.float32, [1, 3, 8, 8], "--layout nhwc", "as nhwc has 8 channels"),
        (np.float32, [1, 3, 8, 8], "--size 9", "[1, 3, 8, 8]"),
        (np.float32, [1, 1, 8, 8], "--mean 1,2,3", "is grey"),
        (np.float32, ANY_SIZE, "--size 4000000000", "out of range"),
        (np.uint8, ANY_SIZE, "--mean 128", "uint8 cannot hold"),
        (np.float16, ANY_SIZE, "--scale 1000", "float16 cannot hold"),
    ],
)
def test_pictures_that_do_not_fit(snug, dtype, shape, flags, cause):
    file = save(snug, Image.fromarray(noise()))
    assert cause in snug.fails("run", snug.identity(dtype, shape), "--input", file, *flags.split())


def test_picture_flags_are_not_ignored_for_arrays(snug):
    model, file = snug.identity(np.float32, ANY_SIZE), snug.array(random(1, 4, 4, 3))
    assert "apply to pictures" in snug.fails("run", model, "--input", file, "--mean", 1, status=2)


@pytest.mark.parametrize(
    "options", [{"format": "PNG"}, {"format": "JPEG"}, {"format": "JPEG", "progressive": True}]
)
def test_damaged_pictures(snug, options):
    run = ["run", snug.identity(np.float32, ANY_SIZE), "--input"]
    content = (snug.folder / save(snug, Image.fromarray(noise()), "x", **options)).read_bytes()
    for length in [30, len(content) - 100]:
        assert "truncated" in snug.fails(*run, snug.write("x", content[:length]))
    assert "cannot be read" in snug.fails(*run, snug.write("x", content[:-200] + content[-12:]))


def test_a_small_file_cannot_claim_a_huge_picture(snug):
    file = snug.write("x.png", png((900_000, 900_000, 8, 2, 0, 0, 0), b""))
    assert "out of range" in snug.fails("run", snug.identity(np.float32, ANY_SIZE), "--input", file)


@pytest.mark.parametrize("options", [{"lossless": True}, {"quality": 80}])
def test_webp(snug, options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    file = save(snug, Image.fromarray(noise()), "a.webp", exif=exif, **options)
    assert_as_pillow(snug, file, tolerance=1)
    model = snug.identity(np.float32, [1, 3, 8, 8])
    cut = snug.write("cut.webp", (snug.folder / file).read_bytes()[:200])
    assert "the WebP cannot be read" in snug.fails("run", model, "--input", cut)


@pytest.mark.parametrize(("flags", "padding"), [((), 114), (("--pad", "0,10,20"), (0, 10, 20))])
def test_letterbox(snug, flags, padding):
    image = Image.fromarray(noise()).resize((60, 30))
    file = save(snug, image, "a.png")
    found = snug.echo(file, np.uint8, [1, 25, 20, 3], "--fit", "letterbox", *flags)[0]
    expected = np.full((25, 20, 3), padding)
    expected[7:17] = image.resize((20, 10), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(found, expected, atol=1)
