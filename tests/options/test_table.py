"""The table against an independent description of the adapter's options."""

import csv
import json
import re
import subprocess
import sys

import pytest
from hypothesis import given, settings, strategies as st

from passmgr.errors import OptionError
from passmgr.options import Options, reference
from passmgr.options.ascend import export
from passmgr.options.settings import SPELLINGS
from passmgr.options.table import OPTIONS
from tests.options.support import DATA, quiet, refusal, watched

ROWS = list(
    csv.DictReader(
        (DATA / "adapter_options.tsv").read_text().splitlines(),
        delimiter="\t",
        quoting=csv.QUOTE_NONE,
    )
)
CASES = json.loads((DATA / "cases.json").read_text())
TYPES = {"int": int, "bool": "true".__eq__, "str": str}


def test_the_table_holds_the_adapters_options():
    assert len(ROWS) == 106
    assert {name for name, row in OPTIONS.items() if row.scopes} == {row["name"] for row in ROWS}


def test_each_row_agrees_with_the_adapter():
    defaults = Options()
    for row in ROWS:
        ours = OPTIONS[row["name"]]
        default = TYPES[row["type"]](row["default"]) if row["default"] else None
        assert getattr(defaults, row["name"]) == default, row["name"]
        assert ours.kind.type_name == row["type"], row["name"]
        assert (",".join(ours.scopes), ",".join(ours.ge)) == (row["scopes"], row["ge_keys"])
        assert (ours.atc or "") == row["atc_flag"]
        assert (ours.deprecated is not None) == bool(row["deprecated"])
        assert all(SPELLINGS[key] is ours for key in (*ours.ge, *filter(None, [ours.atc])))


def test_listed_values_are_taken_and_others_are_not():
    checked = 0
    for row in ROWS:
        allowed = row["allowed"].removeprefix("unchecked; expected: ")
        if re.fullmatch(r"\w+(, \w+)+", allowed):
            kind = OPTIONS[row["name"]].kind
            for value in map(TYPES[row["type"]], allowed.split(", ")):
                assert kind.read(value) == value
                assert type(kind.read(value)) is type(value)
            for wrong in (7, "junk", [1], 0.5):
                assert row["name"] in refusal(Options, **{row["name"]: wrong})
            checked += 1
    assert checked > 50


def test_defaults_are_exported_in_their_scopes_as_the_adapter_does():
    maps = export.ge_maps(Options())
    special = {"jit_compile": "2", "compile_dynamic_mode": "1"}
    for row in ROWS:
        spelt = {"true": "1", "false": "0"}.get(row["default"], row["default"])
        expected = "-1" if "-1 when unset" in row["export"] else special.get(row["name"], spelt)
        for key in filter(None, row["ge_keys"].split(",")):
            omitted = "; omitted when" in row["export"] or key == "ge.socVersion"
            for scope in export.GE_SCOPES:
                present = scope in row["scopes"].split(",") and not omitted
                assert maps[scope].get(key) == (expected if present else None), (key, scope)
    assert maps["init"]["ge.inputPlacement"] == maps["session"]["ge.inputPlacement"] == "DeviceHbm"
    assert maps["pass"]["variable_location"] == "Device"
    assert maps["pass"]["local_rank_id"] == "-1"


@pytest.mark.parametrize("case", CASES, ids=lambda case: ",".join(case["options"]))
def test_case(case):
    if case["ok"]:
        assert case["ge"].items() <= quiet(**case["options"]).to_ge().items()
    else:
        message = refusal(Options, **case["options"])
        assert all(name in message for name in case["mentions"])


@pytest.mark.parametrize("case", [case for case in CASES if case["ok"]])
def test_exports_read_back(case):
    options = quiet(**case["options"])
    assert quiet(**json.loads(json.dumps(options.to_dict()))) == options
    assert quiet(**options.to_ge()).to_ge() == options.to_ge()


_ANYTHING = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 4)
    | st.sampled_from([2**31, 10**400, -(10**400)])
    | st.floats()
    | st.binary(max_size=3)
    | st.text("x:;,|-01 [{\0\ud800", max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["set", "name", "x"]), inner)
    ),
    max_leaves=4,
)


@settings(max_examples=600)
@given(st.dictionaries(st.sampled_from(sorted(SPELLINGS)), _ANYTHING, max_size=2))
def test_any_value_is_read_or_refused_by_name(values):
    try:
        options = quiet(**values)
    except OptionError as error:
        assert any(SPELLINGS[key].name in str(error) for key in values)
    else:
        assert quiet(**json.loads(json.dumps(options.to_dict(), allow_nan=False))) == options
        assert all(type(text) is str for text in [*options.to_ge().values(), *options.to_atc()])


def test_the_schema_takes_good_files_and_no_bad_values():
    jsonschema = pytest.importorskip("jsonschema")
    schema = reference.json_schema()
    jsonschema.Draft202012Validator.check_schema(schema)
    is_valid = jsonschema.Draft202012Validator(schema).is_valid
    assert is_valid(json.loads((DATA / "version1.json").read_text(encoding="utf-8")))
    assert all(is_valid(case["options"]) for case in CASES if case["ok"])
    assert is_valid({n: r.plain(r.default) for n, r in OPTIONS.items() if r.default is not None})
    for bad in ({"precision_mode": "fp16"}, {"local_rank_id": 8}, {"typo": 1}, {"engines": []}):
        assert not is_valid(bad)


def test_default_options_warn_of_nothing():
    assert watched(Options)[1] == []


def test_importing_options_loads_no_heavy_library():
    code = "import sys, passmgr.options; print({'numpy', 'onnx', 'onnx_ir'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
