"""Custom operators in the program and its server."""

import numpy as np
import onnx

from custom_operators import ROWS, average, averaged, compile_awkward, tally
from custom_operators import example_library as example_library
from program import snug as snug
from serving import add_model
from serving import serve as serve
from support import assert_close, make_model, node, random


def test_the_program_the_cache_and_engine_files(cpu_runtime, snug, tmp_path):
    """The node itself is folded away, so only its rule leaves a trace in the engine."""
    nodes = [node("Tally", "x", "t", domain="awkward"), node("Shape", "t", "y")]
    arguments = ["--input", snug.array(random(2, 2)), "--output-dir", "out"]

    def run(model, library):
        report = snug("run", model, *arguments, "--custom-operators", library)
        return "from the cache" in report, np.load(tmp_path / "out" / "y.npy").item()

    model = snug.model(nodes, ROWS, "y")
    compile_awkward(tmp_path / "a.so")
    assert [run(model, "a.so"), run(model, "a.so")] == [(False, 3), (True, 3)]
    message = snug.fails("run", model, *arguments)
    assert "awkward.Tally" in message and "custom operators" in message and "function" in message
    compile_awkward(tmp_path / "a.so", "WIDTH=5")
    assert [run(model, "a.so"), run(model, "a.so")] == [(False, 5), (True, 5)]

    onnx.save(tally(results="y", outputs="y"), tmp_path / model)
    snug("build", model, "-o", "engine.snug", "--custom-operators", "a.so")
    assert "awkward.Tally" in snug.fails("run", "engine.snug", *arguments)
    for source in ["engine.snug", model]:
        snug("run", source, *arguments, "--custom-operators", "a.so")
        assert np.load(tmp_path / "out" / "y.npy").tolist() == [4, 0, 0, 0, 0]
    assert "absent.so" in snug.fails("inspect", model, "--custom-operators", "absent.so")


def test_a_server_takes_libraries_from_its_command_line_alone(serve, example_library, tmp_path):
    wish = f'parameters {{ key: "custom_operators" value {{ string_value: "{example_library}" }} }}'
    add_model(tmp_path, "m", make_model([average()], ROWS, "y"), wish)
    assert "example.MovingAverage" in serve(tmp_path).index()["m"]["reason"]
    x = random(3, 5)
    server = serve(tmp_path, "--custom-operators", example_library)
    assert_close(server.infer("m", {"x": x}).arrays()["y"], averaged(x, 2))
