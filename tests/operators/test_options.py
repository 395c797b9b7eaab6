"""Engines take options as passes do, and passes are given by object or by text."""

import json
from dataclasses import dataclass, field

import numpy as np
import pytest

import passmgr
from passmgr.compiler.default_pipeline import default_pipeline
from passmgr.engines.registry import resolve_targets
from passmgr.errors import EngineError, OptionError
from passmgr.protocols.target import installed_target
from passmgr.testing import parse_model
from tests.operators.support import Npu
from tests.pipeline.support import installer
from tests.support import engine_file, saved

PLUGIN = '''
from dataclasses import dataclass
from typing import Literal
from passmgr import Verdict

@dataclass(frozen=True)
class Scaler:
    """Multiplies by one factor that it compiles in, and by one that it loads with."""
    name, compile_key = "scaler", "1"
    baked: float = 1.0
    live: int = 1
    target: Literal["llvm", "vulkan"] = "llvm"
    isolated: bool = False

    def support(self, model):
        return {node: Verdict.yes() for node in model.graph}

    def compile(self, part, out):
        (out / "factor").write_text(str(self.baked))

    def load(self, out):
        factor = float((out / "factor").read_text()) * self.live
        return type("Run", (), {"run": lambda _, inputs: {"y": inputs["x"] * factor}})()
'''
MODEL = parse_model("(float[1] x) => (float[1] y) { y = Neg(x) }")
ONE = {"x": np.ones(1, np.float32)}


@pytest.fixture
def install(tmp_path, monkeypatch):
    yield from installer(tmp_path, monkeypatch)


@pytest.fixture
def scaler(install):
    install("scaling", {"scaler": "Scaler"}, PLUGIN, "passmgr.engines")
    return __import__("scaling").Scaler


def result(compiled):
    return compiled.run(ONE)["y"].item()


def test_options_enter_the_cache_key_and_survive_saving(scaler, tmp_path):
    file = engine_file(tmp_path, 'ops = ["*"]\nrunner = "scaler{baked=7,live=2}"')
    cached = {"graph_compiler_cache_dir": tmp_path / "cache"}
    for number, (engine, expected) in enumerate(
        [
            ("scaler", 1),
            ("scaler{baked=2, live=3}", 6),
            (scaler(baked=5, live=2), 10),
            ("scaler{baked=4,isolated}", 4),
            (file, 14),
        ]
    ):
        compiled = passmgr.compile(MODEL, [engine], options=cached)
        compiled.save(tmp_path / str(number))
        assert result(compiled) == result(passmgr.load(tmp_path / str(number))) == expected


def test_options_come_from_flags_files_and_text(scaler, cli, tmp_path):
    path, text = saved(MODEL, tmp_path), "scaler{target=vulkan,live=3}"
    (tmp_path / "o.toml").write_text(f'engines = ["{text}", "cpu"]')
    ways = [("--engine", text), ("--set", f"engines={text},cpu"), ("--config", tmp_path / "o.toml")]
    for number, flags in enumerate(ways):
        assert cli("compile", path, "-o", tmp_path / str(number), *flags).status == 0
        assert result(passmgr.load(tmp_path / str(number))) == 3
    assert "{baked=1.0, live=1, target=llvm, isolated=false}" in cli("list", "engines").out
    (listed,) = json.loads(cli("list", "engines", "scaler", "--json").out)
    assert listed["options"]["target"] == "llvm"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("scaler{targt=vulkan}", "column 8: 'scaler' has no option 'targt'. Did you mean 'target'"),
        ("scaler{target=metal}", "must be one of llvm, vulkan, not 'metal'"),
        ("scaler{live=2", "never closed"),
        ("scaler{live=2}x", "Expected the end"),
        ("edge.toml{live=2}", "takes no options"),
    ],
)
def test_a_wrong_option_is_pointed_at(scaler, text, said):
    with pytest.raises(OptionError, match=said):
        resolve_targets(passmgr.Options(), [text])


def test_a_compiled_model_cannot_name_a_library_to_load():
    with pytest.raises(EngineError, match="may not set 'provider-library'"):
        installed_target("onnxruntime{provider-library=a.so}", passmgr.Options(), is_stored=True)


@dataclass(frozen=True)
class Swap(passmgr.Pass):
    name = "my-swap"
    old: str = "Neg"
    new: str = "Abs"

    def run(self, model, ctx):
        nodes = [node for node in model.graph if node.op_type == self.old]
        for node in nodes:
            node.op_type = self.new
        return bool(nodes)


def test_passes_run_in_the_order_given():
    passes = [Swap("Neg", "Sin"), "dce", Swap("Sin", "Exp")]
    assert result(passmgr.compile(MODEL, ["cpu"], passes=passes)) == pytest.approx(np.e)
    assert passmgr.optimize(MODEL, passes=passes[::-1]).graph[0].op_type == "Sin"
    explained = passmgr.explain(MODEL, ["cpu"], passes=iter(passes))
    assert "Exp" in str(explained.node("y"))


def test_one_that_the_pipeline_has_takes_its_place():
    usual, own = str(default_pipeline()), "fold-constants{max-bytes=0,max-work=5}"
    for given in (
        default_pipeline(passes=own),
        default_pipeline({"enable_passes": own}),
        default_pipeline(passes=passmgr.PassManager.parse(own)),
    ):
        assert str(given) == usual.replace("fold-constants", own)
    grouped = str(default_pipeline(passes=["repeat(cse,dce)"]))
    assert grouped.replace("repeat(cse,dce),", "") == usual != grouped
    with pytest.raises(OptionError, match="also switched off"):
        default_pipeline({"disable_passes": "fold-constants"}, passes=own)
    with pytest.raises(OptionError, match="both name 'fold-constants'"):
        default_pipeline({"disable_passes": "fold-constants", "enable_passes": own})


SAY = """
import dataclasses, passmgr

@dataclasses.dataclass(frozen=True)
class Say(passmgr.Pass):
    name = "say"
    words: tuple[str, ...] = ()
    times: int = 1

    def run(self, model, ctx):
        print(*self.words * self.times)
        return False
"""


@pytest.mark.parametrize("command", ["run", "compile", "partition", "explain", "opt"])
def test_the_commands_enable_a_pass_with_options(install, cli, tmp_path, command):
    install("saying", {"say": "Say"}, SAY)
    output = () if command in ("run", "explain") else ("-o", tmp_path / "out")
    path = saved(MODEL, tmp_path)
    ran = cli(command, path, *output, "--enable", "say{words=[to,all],times=2}")
    assert ran.status == 0 and "to all to all" in ran.err


def test_a_list_option_of_an_object_enters_the_cache_key(tmp_path):
    @dataclass(frozen=True)
    class Swapping(Npu):
        compile_key = "1"
        by: list[str] = field(default_factory=list)

        def compile(self, part, out):
            (part.graph[0].op_type,) = self.by
            super().compile(part, out)

    cached, engines = {"graph_compiler_cache_dir": tmp_path}, []
    for op, expected in (("Neg", -1), ("Abs", 1), ("Neg", -1)):
        engines.append(Swapping(ops="Neg", by=[op]))
        assert result(passmgr.compile(MODEL, engines[-1:], options=cached)) == expected
    assert [len(engine.got) for engine in engines] == [1, 1, 0]


def test_the_options_of_built_in_engines_are_not_passed_over():
    for text, level, expected in (("cpu{optimise=false}", 3, False), ("cpu{optimise}", 1, True)):
        (target,) = resolve_targets(passmgr.Options(opt_level=level), [text])
        assert target.engine.optimise is expected
    with pytest.raises(passmgr.PassmgrError, match="expected one of Ascend310P1"):
        resolve_targets(passmgr.Options(), ["ascend-sim{soc=Ascend91OB4}"])


def test_passes_in_a_dict_are_refused():
    with pytest.raises(passmgr.PassmgrError, match=r"is not a passmgr\.Pass"):
        passmgr.compile(MODEL, passes={"convert-opset": {"version": 13}})


def test_an_engine_without_a_docstring_is_listed_without_one(install, cli):
    source = PLUGIN.replace(PLUGIN.split('"""')[1], "").replace('""""""', "")
    install("bare", {"scaler": "Scaler"}, source, "passmgr.engines")
    assert "Scaler(" not in cli("list", "engines").out
