"""Random convolutional networks, in floats and quantised, with each attribute's odd values."""

import numpy as np
from onnx import helper, numpy_helper

F = np.float32


class Network:
    """Grows from an image ``x``. Every value is an output with some chance, and the last one is."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.weights = [], []
        shape = self.pick(1, 2), self.pick(3, 8, 16, 20), self.pick(7, 8, 12), self.pick(8, 9)
        self.x = self.normal(*shape)
        self.channels = {"x": shape[1]}
        self.sizes = {"x": "x"}
        """Values with the same entry have the same height and width."""

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def normal(self, *shape):
        return self.rng.standard_normal(shape, F)

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def add(self, op_type, *inputs, channels=None, resized=False, **attributes):
        name = f"v{len(self.nodes)}"
        operands = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(op_type, operands, [name], name, **attributes))
        like = next((each for each in operands if each in self.channels), None)
        if like:
            self.channels[name] = channels or self.channels[like]
            self.sizes[name] = name if resized else self.sizes[like]
        return name

    def window(self, dilates=True):
        """Return the attributes of a window that fits an image of any size."""
        size = self.pick(1, 2, 3, 3)
        attributes = {"kernel_shape": [size, size], "strides": [self.pick(1, 1, 2) for _ in "hw"]}
        if self.pick(0, 0, 1):
            return attributes | {"auto_pad": self.pick("SAME_UPPER", "SAME_LOWER")}
        if dilates and size == 3 and self.pick(0, 0, 1):
            return attributes | {"dilations": [2, 2], "pads": [2] * 4}
        before = [self.pick(*range(size)) for _ in "hw"]
        return attributes | {"pads": [*before, *(size - 1 - pad for pad in before)]}

    def filters(self, x):
        """Return a convolution's weights and attributes."""
        channels, window = self.channels[x], self.window()
        group = self.pick(1, 1, 1, channels, 2 - channels % 2)
        made = channels if group == channels else group * self.pick(3, 8, 16, 32)
        weights = self.normal(made, channels // group, *window["kernel_shape"])
        resized = window["strides"] != [1, 1]
        attributes = {"channels": made, "resized": resized, "group": group, **window}
        return weights / F(weights[0].size ** 0.5), attributes

    def partner(self, x, among, same_channels=True):
        alike = [v for v in among if self.sizes[v] == self.sizes[x]]
        return self.pick(
            *(v for v in alike if not same_channels or self.channels[v] == self.channels[x])
        )

    def model(self, values):
        outputs = [name for name in values[1:-1] if self.pick(0, 0, 0, 1)] + values[-1:]
        infos = [helper.make_tensor_value_info(name, 1, None) for name in dict.fromkeys(outputs)]
        image = helper.make_tensor_value_info("x", 1, self.x.shape)
        graph = helper.make_graph(self.nodes, "g", [image], infos, self.weights)
        opsets = [helper.make_opsetid("", self.pick(13, 19, 22))]
        if opsets[0].version == 13:
            for node in graph.node:
                kept = [
                    a
                    for a in node.attribute
                    if (node.op_type, a.name) != ("AveragePool", "dilations")
                ]
                del node.attribute[:]
                node.attribute.extend(kept)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10), {"x": self.x}


def float_network(seed):
    net, values = Network(seed), ["x"]
    pick, add = net.pick, net.add

    def conv(x):
        weights, attributes = net.filters(x)
        return add("Conv", x, weights, *[net.normal(len(weights))][: pick(0, 1)], **attributes)

    def pool(x):
        op_type = pick("MaxPool", "AveragePool")
        odd = {"count_include_pad": pick(0, 1)} if op_type == "AveragePool" else {}
        return add(op_type, x, resized=True, ceil_mode=pick(0, 1), **odd, **net.window())

    def activation(x):
        return pick(
            lambda: add(pick("Relu", "Relu", "Sigmoid", "Tanh", "HardSigmoid", "LeakyRelu"), x),
            lambda: add("Clip", x, F(pick(0, -1, 7)), F(6)),
            lambda: add("Mul", x, add(pick("Sigmoid", "HardSigmoid"), x)),
        )()

    def binary(x):
        channels = net.channels[x]
        other = pick(
            lambda: net.partner(x, values),
            lambda: net.partner(x, values),
            lambda: add(pick("GlobalAveragePool", "GlobalMaxPool"), x, resized=True),
            lambda: net.normal(*pick((channels, 1, 1), (1, channels, 1, 1), (1,))),
        )()
        return add(pick("Add", "Add", "Mul", "Sum"), x, other)

    def concat(x):
        other = net.partner(x, values, same_channels=False)
        return add("Concat", x, other, axis=1, channels=net.channels[x] + net.channels[other])

    def normalise(x):
        scale, bias, mean, spread = net.normal(4, net.channels[x])
        return add("BatchNormalization", x, scale, bias, mean, spread**2 + 1, epsilon=0.01)

    def resize(x):
        grids = "asymmetric", "half_pixel", "align_corners", "pytorch_half_pixel"
        return add(
            *("Resize", x, "", F([1, 1, pick(1, 2, 3), pick(1, 2, 1.5)])),
            resized=True,
            mode=pick("nearest", "linear"),
            coordinate_transformation_mode=pick(*grids),
            nearest_mode=pick("floor", "floor", "ceil", "round_prefer_floor"),
        )

    def transpose(x):
        return add("Transpose", add("Transpose", x, perm=[0, 2, 3, 1]), perm=[0, 3, 1, 2])

    steps = conv, conv, conv, pool, activation, activation, binary, binary
    for step in [conv, *(pick(*steps, concat, normalise, resize, transpose) for _ in range(5))]:
        values.append(step(pick(values[-1], values[-1], values[-1], pick(*values))))
    return net.model(values)


def quantised_network(seed):
    """Scales are powers of two, so that floats compute it exactly. Some groups cannot be fused."""
    net = Network(seed)
    pick, add, rng = net.pick, net.add, net.rng
    codes, grids = pick(np.uint8, np.int8), {}
    shared_zero = net.constant(np.int8(0))

    def requantised(x, grid=None):
        zero = codes(np.iinfo(codes).min + pick(0, 100, 128))
        grid = grid or (F(2.0 ** pick(-5, -4, -3)), zero)
        grids[y := add("DequantizeLinear", add("QuantizeLinear", x, *grid), *grid)] = grid
        return y

    def operands(x, shape, axis, biased):
        weights = rng.integers(*pick((-128, 128), (-64, 65)), shape, np.int8)
        along = pick(axis, axis, axis - len(shape), 1 - axis, None)
        scales = F(2.0 ** rng.integers(-10, -7, () if along is None else shape[along]))
        zeros = rng.integers(pick(0, 3, -3), pick(4, 4, 9), scales.shape, np.int8) * np.int8(
            pick(0, 0, 1)
        )
        if pick(0, 0, 1):
            weights, zeros = (
                np.asarray(a).view(np.uint8) ^ np.uint8(128) for a in (weights, zeros)
            )
        elif along is None:
            zeros = shared_zero
        found = [add("DequantizeLinear", weights, scales, zeros, axis=along or 0)]
        if biased:
            own = (
                grids[x][0] * (scales.max() if along == 1 - axis else scales) * F(pick(1, 1, 1, 4))
            )
            bias = rng.integers(-9000, 9000, shape[axis], np.int32)
            found.append(add("DequantizeLinear", bias, own, axis=0))
        return found

    def conv(x):
        weights, attributes = net.filters(x)
        return requantised(add("Conv", x, *operands(x, weights.shape, 0, pick(0, 1)), **attributes))

    def pool(x):
        window = net.window() | {"ceil_mode": pick(0, 1)}
        return requantised(
            add("MaxPool", x, resized=True, **window), pick(grids[x], grids[x], None)
        )

    def plus(x):
        if pick(0, 1):
            return requantised(add("Add", x, net.partner(x, values[1:])))
        return requantised(add("Add", x, requantised(add("GlobalMaxPool", x, resized=True))))

    def head(x):
        size = net.channels[x]
        x = requantised(add("Flatten", add("GlobalMaxPool", x)))
        if pick(0, 1):
            return requantised(add("MatMul", x, *operands(x, (size, size), 1, False)))
        axis, factors = pick(0, 1), {"alpha": pick(1.0, 1.0, 2.0), "beta": pick(1.0, 1.0, 0.5)}
        weights = operands(x, (size, size), axis, pick(0, 1))
        return requantised(add("Gemm", x, *weights, transB=1 - axis, **factors))

    values = ["x", requantised("x")]
    for step in [conv, *(pick(conv, pool, plus) for _ in range(3)), head]:
        values.append(step(values[-1]))
    inner = [node.output[0] for node in net.nodes if node.op_type in ("Conv", "Add")]
    return net.model(["x", pick(*inner), *values[1:]])
