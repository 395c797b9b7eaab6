from pathlib import Path

import onnx_ir as ir
import pytest
from hypothesis import given, settings, strategies as st

from passmgr.errors import OptionError
from passmgr.ir import catalogue, keys
from passmgr.ir.keys import Key

VALUES = {
    Key("keys.flag", bool): st.booleans(),
    Key("keys.count", int): st.integers(-(2**63), 2**63),
    Key("keys.cost", float): st.floats(allow_nan=False),
    Key("keys.text", str): st.text() | st.sampled_from(["1", "true", "[]"]),
    Key("keys.names", list): st.lists(st.text()),
    Key("keys.tile", list[int]): st.lists(st.integers(0, 9)),
    Key("keys.tiles", list[list[int]]): st.lists(st.lists(st.integers(0, 9))),
}


def node(**metadata):
    return ir.Node("", "Relu", [], name="n", metadata_props=metadata)


def declare_in(module, *arguments):
    """Declare a key as that module's code would."""
    function = type(declare_in)((lambda *a: Key(*a)).__code__, {"__name__": module, "Key": Key})
    return function(*arguments)


@settings(max_examples=30)
@given(st.data())
def test_what_is_set_is_what_is_got(data):
    holder = node()
    for key, values in VALUES.items():
        assert key.get(holder) is None
        value = data.draw(values)
        key.set(holder, value)
        assert (key.get(holder), type(key.get(holder))) == (value, type(value))
        key.remove(holder)
    assert not holder.metadata_props


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (keys.KEEP_DTYPE, True),
        (keys.KEEP_DTYPE, 2),
        (keys.STAGE_LEVEL, -1),
        (keys.STAGE_LEVEL, "1"),
        (keys.CANNOT_BE_DELETED, 1),
        (keys.ENGINE, None),
        (keys.ORIGINS, "a"),
        (keys.ORIGINS, ["a", 1]),
    ],
)
def test_a_write_is_checked(key, value):
    holder = node()
    with pytest.raises(OptionError, match=f"'{key.name}' of node 'n' must be"):
        key.set(holder, value)
    assert not holder.metadata_props


def test_a_key_goes_only_on_its_kind_of_holder():
    with pytest.raises(OptionError, match="belongs on a graph"):
        keys.NO_PARTITION.set(node(), True)


@pytest.mark.parametrize(("text", "value"), [("1", True), ("True", True), ("0", False)])
def test_booleans_are_read_as_ge_and_python_write_them(text, value):
    assert keys.DO_NOT_FOLD.get(node(_do_not_constant_folding=text)) is value


@pytest.mark.parametrize("text", ["", "['a']", "[1]", "[" * 100_000], ids=len)
def test_unreadable_text_is_refused(text):
    with pytest.raises(OptionError, match=r"must be list\[str\]"):
        keys.ORIGINS.get(node(_datadump_original_op_names=text))


def test_a_clash_names_both_modules():
    first = declare_in("acme", "keys.shared", int)
    assert declare_in("acme", "keys.shared", int) == first  # as when a module is reloaded
    for kind in (int, str):
        with pytest.raises(OptionError, match="by acme and by other"):
            declare_in("other", "keys.shared", kind)


def test_ges_names_keep_ges_types():
    with pytest.raises(OptionError, match="GE's, of type int"):
        Key("_buffer_pool_id", str)
    assert declare_in("acme", "_stream_label", str, "node", True) == keys.STREAM_LABEL
    with pytest.raises(OptionError, match="cannot be a"):
        Key("keys.table", dict)


def test_the_catalogue():
    entries = catalogue.entries()
    assert len(entries) == 858
    assert sum(bool(entry.types) for entry in entries.values()) == 402
    assert {"broacast_real_dim_cnt", "_unregst_oppath", "pad size"} <= entries.keys()
    assert {entry.status for entry in entries.values()} <= {"honoured", "carried"}


def test_a_status_other_than_carried_means_a_key():
    ours = {key.name: key for key in vars(keys).values() if isinstance(key, Key)}
    for name, entry in catalogue.entries().items():
        assert (entry.status != "carried") == (name in ours), name


def test_the_manual_lists_each_key_as_it_is():
    page = (Path(__file__).parents[2] / "docs" / "reference" / "attributes.md").read_text(
        encoding="utf-8"
    )
    for key in vars(keys).values():
        if isinstance(key, Key):
            assert (
                f"| `{key.name}` | {key.type_name} | {key.on} | {keys.status(key.name)} |" in page
            )
