"""The compile cache."""

import errno
import io
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import passmgr
from passmgr.compiler.build import archives, cache
from passmgr.compiler.build.structural_hash import Names
from passmgr.errors import EngineError
from tests.building.support import Baking, Keyed, build, compiles, layers
from tests.support import saved

ROOT = Path(__file__).parents[2]
STORED = Path(__file__).parent / "formats/entry-v1.zip"


def folder():
    return cache.cache_folder(passmgr.Options())


def entries():
    return sorted(folder().glob("*"))


def test_a_second_compile_calls_no_compiler_and_makes_the_same_files():
    cold, counts = build(layers(3), Keyed())
    assert "cached" not in counts
    before = Baking.calls
    warm, counts = build(layers(3), Keyed())
    assert (Baking.calls, counts["cached"]) == (before, 3)
    assert warm == cold


def test_only_a_changed_layer_is_compiled_again_whatever_the_names():
    assert compiles(layers(4), Keyed()) == 4
    assert compiles(layers(4, changed=2), Keyed()) == 1
    assert compiles(layers(5, prefix="block"), Keyed()) == 1


@pytest.mark.parametrize(
    ("engine", "options"),
    [
        (Keyed(level=2), {}),
        (Keyed(), {"soc_version": "Ascend310P3"}),
        (Keyed(), {"precision_mode": "must_keep_origin_dtype"}),
        (type("Other", (Keyed,), {})(), {}),
    ],
)
def test_the_key_covers_the_engine_the_soc_and_precision(engine, options):
    build(layers(1), Keyed())
    assert compiles(layers(1), Keyed(), jobs=1, compile_fallback=False) == 0
    assert compiles(layers(1), engine, told=[], **options) == 1


def test_an_engine_without_a_key_is_cached_only_on_request():
    assert [compiles(layers(1), Baking()) for _ in range(2)] == [1, 1]
    build(layers(1), "ascend-sim")
    assert not entries()
    engines = [Baking({"tile": [4]}), Baking({"tile": [4]}), Baking({"tile": [8]})]
    assert [compiles(layers(1), e, op_compiler_cache_mode="enable") for e in engines] == [1, 0, 1]


def test_what_compiling_changes_in_an_engine_is_no_setting():
    class Logging(Baking):
        def compile(self, part, out):
            self.level += 1
            super().compile(part, out)

    engine, options = Logging(), {"op_compiler_cache_mode": "enable"}
    assert [compiles(layers(2), engine, **options) for _ in range(3)] == [2, 0, 0]
    engine.level = 10
    assert compiles(layers(2), engine, **options) == 2


def test_the_default_engines_keep_no_weights_there():
    options = {"op_compiler_cache_mode": "enable"}
    cold, _ = build(layers(3), "ascend-sim", **options)
    warm, counts = build(layers(3), "ascend-sim", **options)
    assert (warm, counts.get("compiled")) == (cold, None)
    assert build(layers(3, changed=0, prefix="b"), "ascend-sim", **options)[1]["cached"] == 2
    weight = layers(1).graph.initializer[0].raw_data
    assert [weight in path.read_bytes() for path in entries()] == [False, False]


def test_the_modes_and_folders(tmp_path):
    def count(**options):
        return compiles(layers(1), Keyed(), **options)

    assert [count(op_compiler_cache_mode="disable"), count(graph_compiler_cache_dir="")] == [1, 1]
    assert not entries()
    assert [count(op_compiler_cache_mode=mode) for mode in ("force", "enable", "force")] == [
        1,
        0,
        1,
    ]
    ops, graphs = tmp_path / "ops", tmp_path / "graphs"
    assert [count(op_compiler_cache_dir=ops) for _ in range(2)] == [1, 0]
    assert count(op_compiler_cache_dir=ops, graph_compiler_cache_dir=graphs) == 1
    assert count(graph_compiler_cache_dir=graphs) == 0


@pytest.mark.parametrize("damage", ["flipped", "cut", "emptied", "swapped"])
def test_a_damaged_entry_is_rebuilt(damage):
    whole, _ = build(layers(2), Keyed())
    first, second = entries()
    content = first.read_bytes()
    damaged = {
        "flipped": content.replace(b"MatMul", b"MatMuk"),
        "cut": content[:-30],
        "emptied": b"",
        "swapped": second.read_bytes(),
    }
    first.write_bytes(damaged[damage])
    told, before = [], Baking.calls
    assert build(layers(2), Keyed(), told=told)[0] == whole
    assert Baking.calls == before + 1
    assert "damaged" in told[0]
    assert compiles(layers(2), Keyed()) == 0


def test_no_single_wrong_byte_changes_a_stored_entry_unnoticed(tmp_path):
    content = STORED.read_bytes()
    about = archives.unpack(io.BytesIO(content), tmp_path)
    assert (about["engine"], about["nodes"]) == ("toy", ["add"])
    for position in range(len(content)):
        (tmp_path / "partitions/0/code").unlink(missing_ok=True)
        wrong = content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]
        try:
            assert archives.unpack(io.BytesIO(wrong), tmp_path) == about
        except archives.Damaged:
            continue
        assert (tmp_path / "partitions/0/code").read_bytes() == b"compiled"


@pytest.mark.parametrize(
    ("old", "new"), [(b'"version": 1', b'"version": 2'), (b"partitions/0/code", b"../code")]
)
def test_an_entry_of_another_version_or_with_a_path_outside_is_not_used(old, new, tmp_path):
    changed = io.BytesIO()
    with zipfile.ZipFile(STORED) as source, zipfile.ZipFile(changed, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    (tmp_path / "job").mkdir()
    with pytest.raises(archives.Damaged):
        archives.unpack(changed, tmp_path / "job")
    assert not (tmp_path / "code").exists()


def test_a_full_disk_only_warns(monkeypatch):
    def pack(folder, file, about):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(cache, "pack", pack)
    told = []
    assert compiles(layers(3), Keyed(), told=told) == 3
    assert len(told) == 1
    assert "No space left" in told[0]
    assert not entries()


def test_the_least_recently_used_go_and_a_large_model_does_not_push_itself_out(tmp_path):
    options, made = passmgr.Options(compile_cache_megabytes=1), tmp_path / "made"
    made.mkdir()
    (made / "code").write_bytes(bytes(300_000))

    def store(digits):
        one_build = cache.Cache(options)
        for digit in digits:
            one_build.store(digit * 32, made, cache.Entry(Names(), None), "toy", 1)
            for path in folder().glob(f"{digit}*"):
                os.utime(path, (int(digit), int(digit)))
        one_build.close()
        return "".join(path.name[0] for path in entries())

    assert store("123") == "123"
    assert cache.Cache(options).fetch("1" * 32, made) is not None
    assert store("4") == "134"
    with pytest.warns(passmgr.PassmgrWarning, match="compile_cache_megabytes"):
        assert store("56789") == "567"


def test_an_interrupted_compile_resumes():
    class Stopping(Keyed):
        def compile(self, part, out):
            if part.graph[0].name == self.last:
                raise self.error
            super().compile(part, out)

    engine = Stopping()
    for engine.last, engine.error in (
        ("layer2_matmul", KeyboardInterrupt),
        ("layer3_matmul", OSError),
    ):
        with pytest.raises((KeyboardInterrupt, EngineError)):
            build(layers(5), engine)
    engine.last = None
    assert compiles(layers(5), engine) == 2


SCRIPT = """
import os, signal, sys
from passmgr.compiler.build import cache
from tests.building.support import Keyed, build, layers
import passmgr.compiler.api

def dying(folder, file, about, pack=cache.pack):
    pack(folder, file, about)
    if "layer3_sin" in about["nodes"]:
        file.truncate(200)
        os.kill(os.getpid(), signal.SIGKILL)

children = []
for _ in range(3):
    if not (child := os.fork()):
        if sys.argv[1] == "kill":
            cache.pack = dying
        build(layers(6), Keyed(), op_compiler_cache_mode="force")
        build(layers(6), Keyed())
        os._exit(0)
    children.append(child)
print(*(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children))
"""


@pytest.mark.parametrize(("fate", "status", "left"), [("kill", -signal.SIGKILL, 3), ("live", 0, 0)])
def test_several_processes_at_once_and_killed_ones(fate, status, left, tmp_path):
    command, environment = (
        [sys.executable, "-c", SCRIPT, fate],
        os.environ | {"TMPDIR": str(tmp_path)},
    )
    ended = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert ended.stdout.split() == [str(status)] * 3, ended.stderr
    halves = list(folder().glob("*.tmp"))
    assert len(halves) == (3 if left else 0)
    for path in halves:
        os.utime(path, (0, 0))
    assert compiles(layers(6), Keyed()) == left
    assert {path.suffix for path in entries()} == {".zip"}


def test_the_command_shows_and_clears(cli, tmp_path):
    assert cli("cache", "--json").json["entries"] == 0
    path, place = saved(layers(3), tmp_path), tmp_path / "place"
    flags = ("--host-op", "Tanh", "--set", f"graph_compiler_cache_dir={place}", "--jobs", 2)
    flags += ("--set", "seed=0")
    cold = cli("compile", path, "-o", tmp_path / "out", *flags)
    assert "2 compiled, 0 cached, 4 shared, 0 failed" in cold.out
    assert cli("run", path, "--check", "--json", *flags).json["jobs"]["cached"] == 2
    shown = cli("cache", "--dir", place, "--json").json
    assert (shown["entries"], list(shown["engines"])) == (2, ["ascend-sim (simulated)", "cpu"])
    assert "ascend-sim (simulated)" in cli("cache", "show", "--dir", place).out
    (Path(shown["folder"]) / "mine.zip").touch()
    assert (
        "Removed 2 compiled partitions and 1 whole model"
        in cli("cache", "clear", "--dir", place).out
    )
    assert [path.name for path in place.glob("*/*")] == ["mine.zip"]
