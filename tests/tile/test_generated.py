"""Generated graphs, shapes, tile sizes and caps give ONNX Runtime's results."""

import onnx
from hypothesis import given, settings, strategies as st
from onnx import TensorProto, helper

from passmgr import tile
from passmgr.tile.storing import program_from_json, program_to_json
from tests.tile.support import ALL_CHIPS, agrees, feeds


@st.composite
def models(draw, sizes):
    """A graph whose every node reads any earlier value, and new inputs of shapes that fit it."""
    inputs, nodes = [], []
    bounds = {"p": draw(sizes), "q": draw(sizes)}
    dims = sizes | st.sampled_from(["p", "q", 1])

    def new(shape):
        inputs.append(helper.make_tensor_value_info(f"x{len(inputs)}", TensorProto.FLOAT, shape))
        return inputs[-1].name

    def stretchable(shape):
        kept = shape[draw(st.integers(0, len(shape))) :]
        return new([draw(st.sampled_from([dim, dim, 1])) for dim in kept])

    first = [*draw(st.lists(st.integers(1, 3), max_size=1)), draw(dims), draw(dims)]
    values = [(new(first), first)]
    for number in range(draw(st.integers(1, 6))):
        name, shape = values[-1] if draw(st.booleans()) else draw(st.sampled_from(values))
        operands, attributes = [name], {}
        kinds = ["Tanh", "Add", "Sub", "Mul"]
        kinds += ["MatMul", "MatMul", "Softmax", "LayerNormalization"] * bool(shape)
        kinds += ["ReduceMean", "ReduceMax", "Transpose"] * bool(shape)
        kind = draw(st.sampled_from(kinds + ["Gemm"] * (len(shape) == 2)))
        axis = draw(st.integers(0, len(shape) - 1)) if shape else 0
        if kind in ("Add", "Mul"):
            operands.insert(draw(st.integers(0, 1)), stretchable(shape))
        elif kind == "Sub":
            fitting = [
                other
                for other, its in values
                if len(its) <= len(shape)
                and all(a in (1, b) for a, b in zip(its[::-1], shape[::-1], strict=False))
            ]
            operands.append(draw(st.sampled_from(fitting)))
        elif kind == "MatMul":
            columns = draw(st.lists(dims, max_size=1))
            batch = shape[:-2] if columns and draw(st.booleans()) else []
            operands.append(new([*batch, shape[-1], *columns]))
            shape = shape[:-1] + columns
        elif kind == "Gemm":
            attributes = {"transA": draw(st.integers(0, 1)), "transB": draw(st.integers(0, 1))}
            (rows, depth), columns = shape[:: -1 if attributes["transA"] else 1], draw(dims)
            shape, attributes["beta"] = [rows, columns], 0.5
            operands.append(new([depth, columns][:: -1 if attributes["transB"] else 1]))
            operands.append(stretchable(shape))
        elif kind == "Softmax":
            attributes = {"axis": axis}
        elif kind == "LayerNormalization":
            attributes = {"axis": axis, "epsilon": 0.1}
            operands += [new(shape[axis:]), new(shape[axis:])]
        elif kind == "Transpose":
            shape = shape[::-1]
        elif kind != "Tanh":
            attributes = {"axes": [axis], "keepdims": draw(st.integers(0, 1))}
            shape = shape[:axis] + [1] * attributes["keepdims"] + shape[axis + 1 :]
        nodes.append(helper.make_node(kind, operands, [f"v{number}"], **attributes))
        values.append((f"v{number}", shape))
    shown = dict([values[-1], draw(st.sampled_from(values[1:]))])
    outputs = [onnx.ValueInfoProto(name=name) for name in shown]
    graph = helper.make_graph(nodes, "g", inputs, outputs)
    used = {d.dim_param for value in inputs for d in value.type.tensor_type.shape.dim}
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return proto, {name: bound for name, bound in bounds.items() if name in used}


def check(data, proto, bounds, tolerance, **arguments):
    soc = data.draw(st.sampled_from(ALL_CHIPS))
    cap = data.draw(st.sampled_from([1, 12, 60, 1024]))
    strategy = data.draw(st.sampled_from(["stable", "stable", "fewest", "merge"]))
    text = str(tile.default_pipeline()).replace("partition", f"partition{{strategy={strategy}}}")
    program = tile.lower(proto, soc, bounds=bounds, max_ops=cap, pipeline=text, **arguments).program
    run = agrees(proto, program, feeds(proto, **bounds), tolerance)
    assert run.moved == tile.bytes_moved(program)
    sizes = {name: data.draw(st.integers(1, bound)) for name, bound in bounds.items()}
    if sizes != bounds:
        agrees(proto, program, feeds(proto, **sizes), tolerance)
    return program


@settings(max_examples=80)
@given(st.data(), models(st.integers(1, 20)))
def test_any_tile_sizes(data, made):
    sizes = st.integers(3, 24)
    cube = data.draw(st.just(()) | st.tuples(sizes, sizes, sizes))
    vector = data.draw(st.just(()) | st.just(cube[::2]) | st.tuples(sizes, sizes))
    program = check(data, *made, 1e-3, cube=cube, vector=vector)
    if program.num_ops < 200:
        cells = program_to_json(program)
        assert program_to_json(program_from_json(cells)) == cells


@settings(max_examples=25)
@given(st.data(), models(st.sampled_from([17, 130, 257, 400])))
def test_shapes_that_overflow_the_buffers(data, made):
    check(data, *made, 5e-2)
