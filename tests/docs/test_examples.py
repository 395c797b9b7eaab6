"""The examples in the README and the manual run, and their links lead somewhere.

Python blocks share one namespace for each page, `$ passmgr` lines in console blocks must succeed,
and a block with a title is written to the file of that name. Other blocks are not run.
Blocks that import torch run in a second pass over their page, which `.ci/torch` selects.
"""

import re
import shlex
from pathlib import Path

import onnx
import pytest

from passmgr.demo import transformer
from tests.language.decoders import decoder

ROOT = Path(__file__).parents[2]
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [ROOT / "README.md", *MANUAL]
BLOCK = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
TORCH = re.compile(r"^import torch$", re.MULTILINE)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks_of(page, with_torch):
    blocks = BLOCK.findall(page.read_text("utf-8"))
    return [block for block in blocks if with_torch or not TORCH.search(block[2])]


def runs():
    for page in PAGES:
        if blocks_of(page, True) != blocks_of(page, False):
            yield pytest.param(page, True, id=f"{name_of(page)}-with_torch")
        if page.stem != "pytorch" and {"python", "console"} & {
            b[0] for b in blocks_of(page, False)
        }:
            yield pytest.param(page, False, id=name_of(page))


@pytest.mark.filterwarnings("ignore::passmgr.PassmgrWarning")
@pytest.mark.parametrize(("page", "with_torch"), list(runs()))
def test_the_examples_run(page, with_torch, tmp_path, monkeypatch, cli):
    if with_torch:
        pytest.importorskip("torch")
    if page.stem == "qnn":
        pytest.importorskip("onnxruntime_qnn")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    onnx.save(transformer(), "transformer.onnx")
    onnx.save(decoder(), "decoder.onnx")
    namespace = {"__name__": "__main__"}
    for kind, title, text in blocks_of(page, with_torch):
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(text, "utf-8")
        elif kind == "python":
            exec(compile(text, page.name, "exec"), namespace)
        elif kind == "console":
            for line in re.findall(r"^\$ passmgr (.*)", text.replace("\\\n", " "), re.MULTILINE):
                outcome = cli(*shlex.split(line, comments=True))
                assert outcome.status == 0, (line, outcome.err)


def prose_of(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors_of(page):
    """Return the anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", [*PAGES, *sorted(ROOT.glob("examples/*/README.md"))], ids=name_of)
def test_the_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)", re.sub(r"`[^`\n]*`", "", prose_of(page)))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [name for name in map(name_of, MANUAL) if f"({name})" not in readme] == []


def test_each_generated_figure_has_a_marker_of_its_own():
    page = (ROOT / "docs" / "reference" / "benchmarks.md").read_text("utf-8")
    markers = re.findall(r"<!-- (?!end )(.*) -->", page)
    assert "machine" in markers
    assert sorted(markers) == sorted(set(markers))
