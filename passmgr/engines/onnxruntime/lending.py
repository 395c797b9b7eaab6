"""The weights that a session borrows, so that all gears use one copy of what it packs from them.

Weights of 4 bits that a partition dequantises just before a product are lent packed, to one kernel
that does both. Otherwise each run would write out the whole matrix as floats.
"""

import weakref
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, TensorProto

from passmgr.engines.onnxruntime.constants import Constants
from passmgr.protocols.devices import Array
from passmgr.sdk.engines import FAMILIES
from passmgr.sdk.protos import graphs_of, nodes_of, replace_nodes
from passmgr.sdk.weights import location_of, release

_PRODUCTS = {"Gemm", "MatMul"}
_BLOCKS = (16, 32, 64, 128, 256)
_CODES: dict[int, int] = {TensorProto.INT8: 8, TensorProto.UINT8: 0}
"""What brings each type's codes into the range from 0 to 15."""
_packed: weakref.WeakValueDictionary[object, Array] = weakref.WeakValueDictionary()


class Loans:
    """Finds a model's weights to lend, and edits it for those that change their form.

    Attributes:
        arrays: By the name of the initializer that each stands for.
        family: What the sessions of a model's gears have in common, if it has gears.
    """

    def __init__(self, model: onnx.ModelProto, folder: Path) -> None:
        graph, self._folder = model.graph, folder
        self.family = FAMILIES.get(folder)
        self.arrays: dict[str, Array] = {}
        has_codes = any(t.data_type in _CODES and len(t.dims) == 3 for t in graph.initializer)
        if not has_codes and not self.family:
            return
        self._tensors = Constants(graph, folder)
        if has_codes:
            self._fuse_all(model)
        readers = defaultdict(set)
        for node in nodes_of(graph) if self.family else ():
            for name in node.input:
                readers[name].add(node.op_type)
        for name, tensor in self._tensors.items():
            is_factor = readers[name] & _PRODUCTS and readers[name] <= {*_PRODUCTS, "Gather"}
            if is_factor and tensor.data_type == tensor.FLOAT and location_of(tensor):
                self.arrays[name] = self._tensors.read(name)

    def release(self) -> None:
        """Take the files' pages out of memory, once the session has packed them."""
        for array in self.arrays.values():
            release(array)

    def _fuse_all(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        reads = Counter(name for node in nodes_of(graph) for name in node.input)
        reads.update(info.name for each in graphs_of(graph) for info in each.output)
        makers = {n.output[0]: n for n in graph.node if n.output and reads[n.output[0]] == 1}
        gone = set()
        for node in graph.node:
            chain = [node]
            while len(chain) < 5 and chain[-1].op_type != "Cast":
                read = chain[-1].input[:2] if chain[-1] is node else chain[-1].input[:1]
                if chain[-1].domain or not read or read[-1] not in makers:
                    break
                chain.append(makers[read[-1]])
            if self._fuse(chain, reads):
                gone |= {step.output[0] for step in chain[1:]}
        if gone:
            replace_nodes(graph, [node for node in graph.node if gone.isdisjoint(node.output)])
            if all(entry.domain != "com.microsoft" for entry in model.opset_import):
                model.opset_import.add(domain="com.microsoft", version=1)

    def _fuse(self, chain: Sequence[NodeProto], reads: Counter[str]) -> bool:
        """Turn ``MatMul(x, Reshape((Cast(codes) - zeros) * scales))`` into MatMulNBits."""
        ops = [step.op_type for step in chain if not step.domain]
        if ops not in (["MatMul", "Reshape", "Mul", *sub, "Cast"] for sub in ((), ["Sub"])):
            return False
        product, *steps, cast = chain
        names = [cast.input[0], *(step.input[-1] for step in steps)]
        if not all(name in self._tensors for name in names):
            return False
        codes, _, *factors = (self._tensors[name] for name in names)
        if codes.data_type not in _CODES or len(codes.dims) != 3 or codes.dims[1] not in _BLOCKS:
            return False
        blocks, block, columns = codes.dims
        if (
            not all(location_of(t) and reads[t.name] == 1 for t in (codes, factors[0]))
            or any(t.data_type != t.FLOAT or t.dims != [blocks, 1, columns] for t in factors)
            or self._tensors.read(names[1]).tolist() != [blocks * block, columns]
            or (packed := self._pack(codes)) is None
        ):
            return False
        scales, *zeros = (self._tensors.read(t.name)[:, 0].T for t in factors)
        zero = np.broadcast_to((zeros[0] if zeros else 0) + _CODES[codes.data_type], scales.shape)
        operands = [(codes, packed), (factors[0], np.ascontiguousarray(scales))]
        if (zero != 8).any():
            can_replace = zeros and location_of(factors[1]) and reads[factors[1].name] == 1
            if not can_replace or not np.isin(zero, range(16)).all():
                return False
            operands.append((factors[1], _nibbles(np.pad(zero, [(0, 0), (0, blocks % 2)]))))
        for tensor, array in operands:
            self._lend_instead(tensor, array)
        sizes = {"K": blocks * block, "N": columns, "bits": 4, "block_size": block}
        product.op_type, product.domain = "MatMulNBits", "com.microsoft"
        product.input[1:] = [tensor.name for tensor, _ in operands]
        product.attribute.extend(onnx.helper.make_attribute(*pair) for pair in sizes.items())
        return True

    def _pack(self, codes: TensorProto) -> Array | None:
        """Return the codes as MatMulNBits takes them, or None if they need more than 4 bits."""
        key = self.family or self._folder, location_of(codes), codes.data_type, *codes.dims
        if (packed := _packed.get(key)) is None:
            shifted = np.add(self._tensors.read(codes.name).view(np.uint8), _CODES[codes.data_type])
            if shifted.max(initial=0) < 16:
                packed = _packed[key] = _nibbles(shifted.transpose(2, 0, 1))
        return packed

    def _lend_instead(self, tensor: TensorProto, array: Array) -> None:
        """Declare the array in the tensor's place. ONNX Runtime reads no file for a loan."""
        self.arrays[tensor.name] = array
        tensor.dims[:] = array.shape
        tensor.data_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        for entry in tensor.external_data:
            if entry.key == "length":
                entry.value = str(array.nbytes)


def _nibbles(codes: Array) -> Array:
    """Return a byte for each two codes along the last axis, with the first in its low bits."""
    low, high = (codes[..., start::2].astype(np.uint8, copy=False) for start in (0, 1))
    return np.ascontiguousarray(low | high << 4)
