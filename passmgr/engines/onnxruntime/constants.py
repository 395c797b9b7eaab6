"""The constants of a stored partition, for edits that are made as it is loaded."""

from pathlib import Path

import onnx
from onnx import TensorProto

from passmgr.protocols.devices import Array
from passmgr.sdk.weights import byte_count, location_of, map_file


class Constants(dict[str, TensorProto]):
    """A graph's initializers that no input overrides, by name. Their files are in `folder`."""

    def __init__(self, graph: onnx.GraphProto, folder: Path) -> None:
        self._folder = folder
        inputs = {info.name for info in graph.input}
        own = (t for t in graph.initializer if t.name not in inputs and self._is_readable(t))
        super().__init__((tensor.name, tensor) for tensor in own)

    def read(self, name: str) -> Array:
        """Return a constant's numbers, mapped if they are in a file."""
        tensor = self[name]
        if not (file := location_of(tensor)):
            return onnx.numpy_helper.to_array(tensor)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        return map_file(self._folder / file).view(dtype).reshape(tensor.dims)

    def _is_readable(self, tensor: TensorProto) -> bool:
        """Tell whether it holds its data, or fills a file. ONNX Runtime judges any other."""
        if (name := location_of(tensor)) is None:
            return True
        file = self._folder / name
        return file.name == name and file.is_file() and file.stat().st_size == byte_count(tensor)
