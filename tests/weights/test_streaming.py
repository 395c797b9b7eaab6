import hashlib
import io
import os
import sys
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given, strategies as st

from passmgr.ir.io import streaming
from passmgr.ir.io.mapped_files import file_of, map_file
from passmgr.ir.io.streaming import DiskTensor, blocks, digest, sample, source_file
from passmgr.runtime.artifact.weights import store_weight

FLOATS = [ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16]
NUMBERS = np.random.default_rng(0).normal(size=7**4).astype(np.float32)
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    path = tmp_path_factory.mktemp("mapped") / "numbers"
    path.write_bytes(b"odd" + NUMBERS.tobytes())
    return map_file(path)[3:].view(np.float32)


@given(st.lists(st.integers(0, 7), max_size=4), st.lists(st.sampled_from(FLOATS)), st.data())
def test_a_view_in_tiny_pieces_is_what_numpy_computes(mapped, shape, casts, data):
    axes, size = data.draw(st.permutations(range(len(shape)))), int(np.prod(shape))
    tensor = DiskTensor(mapped[:size].reshape(shape)).cast(*casts).transposed(axes)
    expected = NUMBERS[:size].reshape(shape).transpose(axes)
    for dtype in casts:
        expected = expected.astype(dtype.numpy())
    with pytest.MonkeyPatch.context() as patch:
        for name, most in (("_PIECE_BYTES", 20), ("_SLAB_BYTES", 150), ("_TILE_ELEMENTS", 4)):
            patch.setattr(streaming, name, most)
        tensor.tofile(file := io.BytesIO())
        assert file.getvalue() == tensor.tobytes() == expected.tobytes()
        assert digest(tensor) == hashlib.sha256(expected.tobytes()).hexdigest()
        assert all(block.size <= 5 for block in blocks(tensor))
    assert (tensor.numpy().shape, tensor.numpy().dtype) == (expected.shape, expected.dtype)
    assert sample(tensor) == sample(ir.Tensor(expected))


def test_a_reshape_that_would_copy_is_declined(mapped):
    turned = DiskTensor(mapped[:6].reshape(2, 3)).transposed(None)
    assert turned.reshaped([6]) is None
    assert source_file(turned.reshaped([1, 3, 1, 2])) == file_of(mapped)


@pytest.mark.parametrize("dtype", [ir.DataType.INT4, ir.DataType.UINT2])
def test_packed_types(dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "_PIECE_BYTES", 3)
    plain = ir.Tensor((np.arange(35) % 4).astype(dtype.numpy()).reshape(5, 7), dtype)
    (tmp_path / "packed").write_bytes(plain.tobytes())
    packed = ir.PackedTensor(map_file(tmp_path / "packed"), dtype, shape=[5, 7])
    assert np.array_equal(np.concatenate(list(blocks(packed))), plain.numpy().reshape(-1))
    assert digest(packed) == digest(plain) == hashlib.sha256(plain.tobytes()).hexdigest()


def test_the_digest_of_a_writable_array_follows_it():
    tensor = ir.Tensor(array := np.zeros(20, np.float32))
    before = digest(tensor)
    array[3] = 1
    assert digest(tensor) != before


@linux
def test_a_mapping_holds_no_descriptor_and_ends_with_its_last_view(tmp_path):
    (path := tmp_path / "data").write_bytes(b"0123")
    view = map_file(path)[1:]
    assert str(path) not in {os.path.realpath(entry) for entry in Path("/proc/self/fd").iterdir()}
    assert view.tobytes() == b"123"
    assert str(path) in Path("/proc/self/maps").read_text()
    del view
    assert str(path) not in Path("/proc/self/maps").read_text()


def test_a_weight_that_fails_midway_leaves_no_file(tmp_path, monkeypatch):
    def failing(tensor):
        yield b"half"
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(streaming, "pieces", failing)
    with pytest.raises(OSError, match="space"):
        store_weight(ir.Tensor(NUMBERS), tmp_path)
    assert not list(tmp_path.iterdir())
