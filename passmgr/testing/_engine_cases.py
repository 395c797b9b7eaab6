"""The models of the conformance suite. An engine runs the nodes that it takes, and no others."""

import functools
from collections.abc import Iterator

import numpy as np
import onnx

from passmgr.testing._samples import Sample, parse_model

# Engines differ in the opsets that they take, and these texts mean the same in each.
OPSETS = (17, 13, 18, 21)

_UNARY = "Relu Neg Abs Sigmoid Tanh Exp Erf Sin Cos Floor Ceil Sign Softplus LeakyRelu Elu"
_BINARY = "Add Sub Mul Max Min"
_X = "float[2,3] x"
_IMAGE = "float[1,2,5,5] x"
_BRANCHES = (
    "then_branch = t () => (float[2,3] a) { a = Relu(x) },"
    "else_branch = e () => (float[2,3] b) { b = Add(x, x) }"
)
_TYPES = ("float16", "double", "int8", "uint8", "int32", "int64")

# Each is its inputs, its weights and its nodes. Results that nothing reads are the outputs.
_CASES: dict[str, tuple[str, str, str]] = {
    "unary": (_X, "", " ".join(f"{o.lower()} = {o}(x)" for o in _UNARY.split())),
    "positive": (_X, "", "e = Exp(x) log = Log(e) sqrt = Sqrt(e) r = Reciprocal(e) d = Div(x, e)"),
    "binary": (
        f"{_X}, float[2,3] z",
        "",
        " ".join(f"{op.lower()} = {op}(z, x)" for op in _BINARY.split()),
    ),
    "broadcasting": (
        "float[2,1,3] x, float[4,1] z",
        "",
        "a = Add(x, z) s = Sub(z, x) m = Mul(x, z)",
    ),
    "weights": (_X, "float[3] w = {1,-2,0.5}", "a = Add(x, w) m = Mul(w, a) y = Relu(m)"),
    "constant node": (_X, "", "c = Constant<value = float[3] {1,2,3}>() y = Add(x, c)"),
    "one value read twice": (_X, "", "r = Relu(x) a = Add(r, r) y = Mul(a, r)"),
    "diamond": (_X, "", "r = Relu(x) n = Neg(r) t = Tanh(r) y = Add(n, t)"),
    "order of inputs": ("float[3] b, float[3] a", "", "z = Sub(a, b) y = Add(z, a) x = Relu(b)"),
    "odd names": ('float[3] "in/0:a b"', "", '"1.é" = Relu("in/0:a b") "../y" = Add("1.é", "1.é")'),
    "scalars": ("float x, float z", "", "a = Add(x, z) y = Relu(a) n = Neg(x)"),
    "symbolic dimensions": ("float[N,M] x, float[M] z", "", "a = Add(x, z) y = Relu(a) n = Neg(x)"),
    "empty tensors": ("float[0,3] x", "", "r = Relu(x) y = Add(r, x)"),
    "nan and infinity": ("float[3] special", "", "a = Add(special, special) n = Neg(special)"),
    "large integers": ("int64[2] large", "int64 one = {1}", "a = Add(large, one) n = Neg(large)"),
    "integer division": ("int32[4] x", "int32[4] d = {2,-2,3,-3}", "y = Div(x, d)"),
    **{
        name: (f"{name}[2,3] x, {name}[2,3] z", "", "a = Add(x, z) m = Mul(x, z) t = Transpose(x)")
        for name in _TYPES
    },
    "booleans": (
        f"{_X}, float[2,3] z, bool[2,3] c",
        "",
        "l = Less(x, z) e = Equal(x, x) n = Not(c) a = And(l, c) w = Where(c, x, z)",
    ),
    "casts": (
        f"{_X}, int32[3] i",
        "",
        "a = Cast<to=6>(x) b = Cast<to=9>(i) h = Cast<to=10>(i) f = Cast<to=1>(i)"
        " l = Cast<to=7>(i)",
    ),
    "reshaping": (
        "float[2,3,4] x",
        "int64[2] s = {0,-1}, int64[1] last = {-1}",
        "r = Reshape(x, s) f = Flatten<axis=2>(x) u = Unsqueeze(x, last) q = Squeeze(u, last)"
        " t = Transpose<perm=[1,2,0]>(x) i = Identity(x)",
    ),
    "indexing": (
        "float[3,4] x",
        "int64[1] s = {-3}, int64[1] e = {9}, int64[1] a = {1}, int64[1] k = {2},"
        " int64[2] i = {2,0}, int64[2] parts = {1,3}, int64[4] pads = {0,1,2,0}",
        "slice = Slice(x, s, e, a, k) g = Gather<axis=1>(x, i) c = Concat<axis=-1>(x, x)"
        " left, right = Split<axis=1>(x, parts) p = Pad(x, pads)",
    ),
    "shape arithmetic": (
        "float[N,M] x",
        "",
        "t = Transpose(x) s = Shape(t) y = Reshape(x, s) z = ConstantOfShape(s)",
    ),
    "data-dependent shape": ("int32[N] x", "", "y = NonZero(x)"),
    "reductions": (
        "float[2,3,4] x",
        "int64[1] a = {1}",
        "s = ReduceSum<keepdims=0>(x, a) m = ReduceMean(x) k = ReduceMax(x) i = ArgMax<axis=1>(x)",
    ),
    "softmax": ("float[2,3,4] x", "", "y = Softmax(x) z = Softmax<axis=1>(x) l = LogSoftmax(x)"),
    "products": (
        "float[2,3] x, float[3,3] z, float[4,2,3] batch",
        "float[3] b = {1,2,3}",
        "m = MatMul(x, z) n = MatMul(batch, z) g = Gemm<transB=1, alpha=0.5, beta=2.0>(x, z, b)",
    ),
    "large weight": ("float[2,64] x, float[64,64] large_weight", "", "y = MatMul(x, large_weight)"),
    "convolution": (
        f"{_IMAGE}, float[4,2,3,3] first_weight, float[2,1,2,2] second_weight",
        "float[4] b = {1,2,3,4}",
        "c = Conv<pads=[1,1,1,1], strides=[2,2]>(x, first_weight, b)"
        " g = Conv<group=2>(x, second_weight)",
    ),
    "pooling": (
        _IMAGE,
        "",
        "m = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) g = GlobalAveragePool(x)"
        " a = AveragePool<kernel_shape=[3,3]>(x)",
    ),
    "batch normalization": (
        _IMAGE,
        "float[2] s = {2,0.5}, float[2] b = {1,-1}, float[2] v = {0.5,3}",
        "y = BatchNormalization<epsilon=0.25>(x, s, b, b, v)",
    ),
    "layer normalization": (_X, "float[3] s = {1,2,3}", "y = LayerNormalization(x, s, s)"),
    "omitted input": (_X, "float most = {0.5}", 'y = Clip(x, "", most)'),
    "if": (f"{_X}, bool c", "", f"y = If(c) <{_BRANCHES}>"),
    "loop": (
        _X,
        "int64 n = {3}, bool go = {1}",
        "y = Loop(n, go, x) <body = b (int64 i, bool c, float[2,3] p) => (bool d, float[2,3] q)"
        " { d = Identity(c) q = Add(p, x) }>",
    ),
    "sequence": (_X, "int64 k = {1}", "s = SplitToSequence(x) y = SequenceAt(s, k)"),
}
NAMES = tuple(_CASES)

_SPECIAL = {"special": [np.nan, np.inf, -np.inf], "large": [2**53 + 1, -(2**40)]}
_SIZES = ({"N": 2, "M": 3}, {"N": 5, "M": 1}, {"N": 2, "M": 3})


@functools.cache
def variants(name: str) -> list[Sample]:
    """Return the case at each opset that has its operators."""
    return list(_variants(name))


def _variants(name: str) -> Iterator[Sample]:
    inputs, weights, nodes = _CASES[name]
    text = f"({inputs}) => () {f'<{weights}>' if weights else ''} {{ {nodes} }}"
    for opset in OPSETS:
        model, random = parse_model(text, opset), np.random.default_rng(0)
        graph = model.graph
        if not all(onnx.defs.has(node.op_type, opset) for node in graph.node):
            continue
        model.ir_version = 8 if opset < 19 else 10
        for info in [info for info in graph.input if info.name.endswith("_weight")]:
            array = _array(info, 0, random) / 4
            graph.initializer.append(onnx.numpy_helper.from_array(array, info.name))
            graph.input.remove(info)
        read = {name for node in graph.node for name in node.input}
        ends = [name for node in graph.node for name in node.output if name not in read]
        try:
            typed = onnx.shape_inference.infer_shapes(model, True, True, data_prop=True)
        except onnx.shape_inference.InferenceError:
            continue  # an operator lacks the type at this opset
        graph.output.extend(info for info in typed.graph.value_info if info.name in ends)
        yield Sample(model, [{i.name: _array(i, k, random) for i in graph.input} for k in range(3)])


def _array(info: onnx.ValueInfoProto, k: int, random: np.random.Generator) -> np.ndarray:
    tensor = info.type.tensor_type
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    shape = [_SIZES[k].get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
    count = int(np.prod(shape))
    if info.name in _SPECIAL:
        return np.roll(np.array(_SPECIAL[info.name], dtype), k)
    if dtype.kind == "b":
        return np.array((np.arange(count).reshape(shape) + k) % 2, dtype)
    if dtype.kind in "iu":
        return np.array(random.integers(0 if dtype.kind == "u" else -7, 8, shape), dtype)
    # Distinct, of both signs, exact in half precision, and never whole: rounding flips no result.
    numbers = (random.permutation(max(count, 64)) % 64 - 31.5) / 16
    return np.array(numbers[:count].reshape(shape), dtype)
