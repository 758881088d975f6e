"""The order in which the compiler puts the nodes."""

from compiled import floats, operators, requests
from support import (
    check_model,
    ints,
    make_model,
    node,
    random,
)


def test_wide_branches_are_finished_one_by_one(cpu_runtime):
    count = 6
    nodes = [node("MatMul", f"x w{i}", f"wide{i}") for i in range(count)]
    nodes += [node("ReduceMax", f"wide{i} axes", f"y{i}") for i in range(count)]
    constants = {f"w{i}": random(8, 1024) for i in range(count)} | {"axes": ints(1)}
    model = make_model(nodes, {"x": floats("n", 8)}, [f"y{i}" for i in range(count)], constants)
    engine = check_model(cpu_runtime, model, *requests((5, 8)))
    assert operators(engine) == ["Linear", "ReduceMax"] * count
