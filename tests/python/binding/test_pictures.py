"""snugrt.Preprocessor, against Pillow's resizing."""

import numpy as np
import pytest
from PIL import Image

import snugrt
from pictures import echo
from support import load, random

PIXELS = random(30, 60, 3, dtype=np.uint8, seed=1)


def test_a_letterboxed_picture_feeds_the_engine(runtime):
    engine = load(runtime, echo())
    mean = np.float32([0.4, 0.5, 0.6])
    prepare = snugrt.Preprocessor(engine, size=(25, 20), fit="letterbox", mean=mean, std=0.5)
    picture = prepare(PIXELS)
    assert picture.scale == pytest.approx((1 / 3, 1 / 3)) and picture.offset == (0, 7)
    expected = np.full((25, 20, 3), 114.0)
    expected[7:17] = Image.fromarray(PIXELS).resize((20, 10), Image.Resampling.BILINEAR)
    found = np.asarray(engine.run({"x": picture.tensor})["y"])
    np.testing.assert_allclose(
        found[0].transpose(1, 2, 0), (expected / 255 - mean) / 0.5, atol=0.01
    )


def test_pixels_in_any_form(runtime):
    prepare = snugrt.Preprocessor(load(runtime, echo(np.uint8, ["n", "h", "w", 3])), "x")
    palette = Image.fromarray(PIXELS).quantize(16)
    forms = [
        (PIXELS[::-1, ::2], PIXELS[::-1, ::2]),
        (np.dstack([PIXELS, PIXELS[..., 0]]), PIXELS),
        (PIXELS[..., 1], PIXELS[..., [1, 1, 1]]),
        ((PIXELS.astype(np.uint16) * 257).astype(">u2"), PIXELS),
        (palette, np.asarray(palette.convert("RGB"))),
    ]
    for given, expected in forms:
        np.testing.assert_array_equal(prepare(given).tensor.numpy()[0], expected, strict=True)


def test_what_is_wrong_is_named(cpu_runtime):
    engine = load(cpu_runtime, echo())
    for options, cause in [({"fit": "squash"}, "option 'fit'"), ({"input": "z"}, r"\['x'\]")]:
        with pytest.raises(snugrt.Error, match=cause):
            snugrt.Preprocessor(engine, **options)
    prepare = snugrt.Preprocessor(engine, size=8)
    for pixels in (np.float32(PIXELS), PIXELS.transpose(2, 0, 1), PIXELS[None]):
        with pytest.raises(snugrt.Error, match="expected uint8 or uint16 of shape"):
            prepare(pixels)
    with pytest.raises(snugrt.Error, match="0x60 is out of range"):
        prepare(PIXELS[:0])
