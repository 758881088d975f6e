"""The arrays and labels that `snug run` reads, and the files and classes that it gives."""

import io
import re
from urllib.parse import unquote

import ml_dtypes
import numpy as np
import pytest
from onnx import numpy_helper

from program import snug as snug
from support import node, random

DTYPES = "f2 f4 f8 i1 i2 i4 i8 u1 u2 u4 u8 b1".split()


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def with_header(text, data=bytes(8)):
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text.encode() + data


def with_shape(shape):
    return with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}")


def assert_round_trip(snug, content, array, name="x.npy"):
    snug.echo(snug.write(name, content), array.dtype, array.shape)
    written = (snug.folder / "out/y.npy").read_bytes()
    np.testing.assert_array_equal(np.load(io.BytesIO(written)), array, strict=True)
    assert (len(written) - array.nbytes) % 64 == 0


@pytest.mark.parametrize("dtype", DTYPES)
def test_big_endian_fortran_arrays(snug, dtype):
    array = random(2, 3, 4, dtype=dtype)
    assert_round_trip(snug, npy(np.asfortranarray(array.astype(f">{dtype}"))), array)


@pytest.mark.parametrize(
    ("version", "shape"), [(1, ()), (2, (5,)), (3, (2, 0, 3)), (1, (2, 1) * 5)]
)
def test_versions_and_shapes(snug, version, shape):
    array = random(*shape)
    assert_round_trip(snug, npy(array, (version, 0)), array)


def test_headers_of_other_writers(snug):
    array = random(1, 2)
    header = '{ "shape":(1L,2L) ,"fortran_order" : False, "descr":"=f4"}\n'
    assert_round_trip(snug, with_header(header, array.tobytes()), array)


def test_bfloat16(snug):
    array = random(5).astype(ml_dtypes.bfloat16)
    result = snug.echo(snug.array(array), array.dtype, [5])
    assert result.tobytes() == array.tobytes()


@pytest.mark.parametrize("shape", [(2, 3), (0,)])
def test_tensor_protos(snug, shape):
    array = random(*shape, dtype=np.int64)
    assert_round_trip(snug, numpy_helper.from_array(array).SerializeToString(), array, "a=b.pb")


def test_pipes(snug):
    array, model = random(50_000), snug.identity(np.float32, ["n"])
    snug("run", model, "--input", "/dev/stdin", "--output-dir", ".", input=npy(array))
    np.testing.assert_array_equal(np.load(snug.folder / "y.npy"), array)


GOOD = npy(np.zeros(2, np.float32))
BAD_FILES = {
    "is empty": b"",
    "format is unknown": b"1.0, 2.0",
    "such as .npz": b"PK\x03\x04",
    "ends inside": GOOD[:40],
    "truncated: it holds 7 bytes": GOOD[:-1],
    "too long": GOOD + GOOD,
    "version 4.0": GOOD[:6] + b"\x04" + GOOD[7:],
    "'<c8'": npy(np.zeros(2, np.complex64)),
    "'|O'": npy(np.array([None, 1])),
    "records": npy(np.zeros(2, [("a", "f4")])),
    "more than 10 axes": npy(np.zeros([1] * 11, np.float32)),
    "a size in the shape": with_shape((-2,)),
    "below 2^63": with_shape((2**64 + 2,)),
    "overflows": with_shape((2**62 + 2,)),
    "describes 4000000000000": with_shape((10**12,)),
    "all of descr": with_header("{'descr': '<f4', 'shape': (2,)}"),
    "closing quote": with_header("{'descr"),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_bad_arrays(snug, cause):
    file = snug.write("x.npy", BAD_FILES[cause])
    message = snug.fails("run", snug.identity(np.float32, [2]), "--input", file)
    assert message.startswith("snug: x.npy: ") and cause in message


def test_truncated_proto(snug):
    file = snug.write("x.pb", numpy_helper.from_array(random(2)).SerializeToString()[:-1])
    assert "x.pb: " in snug.fails("run", snug.identity(np.float32, [2]), "--input", file)


def test_output_names_stay_distinct_and_inside_the_folder(snug):
    short = ["a/b", "a_b", "a%2Fb", "../up", "/root", ".", "..", "out:0", "a\\b", "a\nb", "猫"]
    names = [*short, "猫" * 200 + "1", "猫" * 200 + "2"]
    nodes = [node("Add", ["x", f"c{index}"], [name]) for index, name in enumerate(names)]
    constants = {f"c{index}": np.int32(index) for index in range(len(names))}
    model = snug.model(nodes, {"x": np.int32(0)}, names, constants)
    text = snug("run", model, "--input", snug.array(np.int32(0)), "--output-dir", "out")

    assert {path.name for path in snug.folder.iterdir()} == {"model.onnx", "x.npy", "out"}
    files = {int(np.load(path)): path.name for path in (snug.folder / "out").iterdir()}
    assert sorted(files) == list(range(len(names)))
    assert [unquote(files[index]) for index in range(len(short))] == [f"{n}.npy" for n in short]
    assert all(f"out/{file}\n" in text and file[0] != "." for file in files.values())
    assert {"out:0.npy", "a_b.npy", "猫.npy"} <= set(files.values())


def classify(snug, scores, labels):
    scores = np.asarray(scores, getattr(scores, "dtype", np.float32))
    model, file = snug.identity(scores.dtype, scores.shape), snug.array(scores)
    return ["run", model, "--input", file, "--labels", snug.write("labels.txt", labels)]


def classes(text):
    return re.findall(r"^ *([\d.]+)% +(\d+) *(.*)$", text, re.MULTILINE)


LABELS = "cat\ncafé, bar\n猫\n"
LABEL_FILES = {
    "plain": LABELS.encode(),
    "no last newline": LABELS.strip().encode(),
    "Windows": (LABELS + "\n").replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac": LABELS.replace("\n", "\r").encode(),
    "spaced": ("\n" + LABELS).replace("\n", " \n\n\t").encode(),
    "UTF-16LE": ("\ufeff" + LABELS).encode("utf-16-le"),
    "UTF-16BE": ("\ufeff" + LABELS).encode("utf-16-be"),
}


@pytest.mark.parametrize("form", LABEL_FILES)
def test_labels(snug, form):
    text = snug(*classify(snug, np.log([[0.3, 0.1, 0.6]]) + 1000, LABEL_FILES[form]))
    assert classes(text) == [("60.0", "2", "猫"), ("30.0", "0", "cat"), ("10.0", "1", "café, bar")]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_probabilities_rows_and_unnamed_classes(snug, dtype):
    scores = np.array([[0.125, 0.75, 0.125], [0, 0, np.inf]], dtype).reshape(2, 3, 1, 1)
    text = snug(*classify(snug, scores, b"a\n\nc\n"), "--top", 2)
    expected = [("75.0", "1", ""), ("12.5", "0", "a"), ("100.0", "2", "c"), ("0.0", "0", "a")]
    assert classes(text) == expected


def test_a_detector_has_classes_for_each_box(snug):
    text = snug(*classify(snug, [[[0, 1, 0], [0, 0, 1]]], b"a\nb\nc\n"), "--top", 1)
    assert classes(text) == [("100.0", "1", "b"), ("100.0", "2", "c")]


@pytest.mark.parametrize(
    ("scores", "labels", "cause"),
    [
        ([[1, 2, 3]], b"background\na\nb\nc\n", "has 4 labels, one a line"),
        ([[[1, 2], [3, 4]]], b"a\nb\n", "'y' is 1x2x2"),
        ([[1, np.nan]], b"a\nb\n", "holds NaN"),
        ([[1, 2, 3]], b"\n\n", "is empty"),
        ([[1, 2, 3]], "a\ncafé\nc\n".encode("cp1252"), "line 2, 'caf\\xe9', is not UTF-8"),
        ([[1, 2, 3]], LABELS.encode("utf-16-le"), "byte order mark"),
        ([[1, 2, 3]], LABELS.encode("utf-16")[:-1], "not valid UTF-16"),
    ],
)
def test_bad_labels(snug, scores, labels, cause):
    assert cause in snug.fails(*classify(snug, scores, labels))
