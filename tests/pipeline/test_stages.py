import pytest

from passmgr.compiler import default_pipeline as stages
from passmgr.compiler.default_pipeline import default_pipeline
from passmgr.errors import OptionError, PassmgrWarning, PipelineError

LOWERING = ",early-passes,legalize,precision,place,partition,engine-passes,schedule,compile,package"
PLUGINS = {
    **dict.fromkeys(("a", "b", "c", "d", "plain"), ""),
    "e": "level = 2",
    "vital": "required = True; level = 3",
    "early": "stage = 'canonicalize'",
    "late": "stage = 'partition'",
    "ahead": "before = ('c',)",
    "first": "before = ('b',)",
    "follower": "after = ('e',)",
    "leader": "before = ('a',)",
    "between": "after = ('b',); before = ('c',)",
    "also": "after = 'plain'",
    "after_all": "after = ('d',)",
    "after_one": "stage = 'fuse'; after = ('d',)",
    "before_here": "stage = 'cleanup'; before = ('d',)",
    "hen": "before = ('egg',)",
    "egg": "before = ('hen',)",
    "torn": "stage = 'cleanup'; before = ('a',)",
    "lost": "stage = 'fusion'",
    "typo": "after = ('plian',)",
}


@pytest.fixture(autouse=True)
def toy_stages(install, monkeypatch):
    source = "".join(f"class {n}(Idle): name = {n!r}; {body}\n" for n, body in PLUGINS.items())
    install("toy-stages", {name: name for name in PLUGINS}, source)
    texts = {"canonicalize": "a", "simplify": "b,repeat(c,d)", "fuse": "repeat(e)", "cleanup": "d"}
    monkeypatch.setattr(stages, "STANDARD", texts)


def optimising(**options):
    return str(default_pipeline(options, until="cleanup")).removeprefix("set-attributes,")


def test_the_stages_in_order():
    assert str(default_pipeline()) == (
        "set-attributes,keep-functions,a,b,repeat(c,d),repeat(e),d" + LOWERING
    )
    bare = default_pipeline(optimise=False, until="partition")
    assert str(bare) == "set-attributes,place,partition"


def test_levels_and_switches():
    assert optimising(opt_level=1) == "a,b,repeat(c,d),d"
    assert optimising(opt_level=0, enable_passes=["e"]) == "repeat(e)"
    assert optimising(disable_passes=["d", "plain"]) == "a,b,repeat(c),repeat(e)"


def test_a_required_pass_cannot_be_switched_off():
    with pytest.raises(OptionError, match="'partition' is required"):
        optimising(disable_passes=["partition"])
    with pytest.raises(OptionError, match="'vital' is required"):
        optimising(pipeline="vital", disable_passes=["vital"])


def test_a_switch_must_name_a_pass():
    with pytest.raises(OptionError, match="Did you mean 'plain'"):
        optimising(disable_passes=["plian"])


@pytest.mark.parametrize(
    ("enabled", "expected"),
    [
        ("plain", "a,b,repeat(c,d),plain,repeat(e),d"),
        ("early", "a,early,b,repeat(c,d),repeat(e),d"),
        ("ahead", "a,b,ahead,repeat(c,d),repeat(e),d"),
        ("first between", "a,first,b,between,repeat(c,d),repeat(e),d"),
        ("follower leader", "leader,a,b,repeat(c,d),repeat(e),follower,d"),
        ("also plain", "a,b,repeat(c,d),plain,also,repeat(e),d"),
        ("after_all", "a,b,repeat(c,d),repeat(e),d,after_all"),
        ("after_one", "a,b,repeat(c,d),repeat(e),after_one,d"),
        ("before_here", "a,b,repeat(c,d),repeat(e),before_here,d"),
        ("also", "a,b,repeat(c,d),also,repeat(e),d"),
    ],
)
def test_an_enabled_plugin_goes_where_it_asks(enabled, expected):
    assert optimising(enable_passes=enabled.split()) == expected
    assert optimising(enable_passes=enabled.split()[::-1]) == expected


def test_a_plugin_in_a_lowering_stage():
    assert ",partition,late,engine-passes," in str(default_pipeline({"enable_passes": ["late"]}))
    with pytest.warns(PassmgrWarning, match="'late' does not run"):
        optimising(enable_passes=["late"])


@pytest.mark.parametrize(
    ("enabled", "words"),
    [
        ("hen egg", "'hen' -> 'egg' -> 'hen'. 'hen' asks to run before 'egg'; 'egg' asks"),
        ("torn", "'torn' -> 'a' -> the start of the phase 'cleanup' -> 'torn'"),
        ("lost", "'toy-stages' asks for the phase 'fusion'"),
    ],
)
def test_contradictions_are_reported(enabled, words):
    with pytest.raises(PipelineError) as caught:
        optimising(enable_passes=enabled.split())
    assert words in str(caught.value)


def test_a_wish_about_a_pass_that_is_not_installed_warns():
    with pytest.warns(PassmgrWarning, match="Did you mean 'plain'"):
        assert "typo" in optimising(enable_passes=["typo"])


def test_a_pipeline_of_the_users_replaces_the_optimisation_stages():
    assert str(
        default_pipeline({"pipeline": "e,a", "opt_level": 0})
    ) == "set-attributes,keep-functions,e,a" + LOWERING.replace(",legalize", "")


def test_a_printed_pipeline_can_be_pasted_back():
    edited = str(default_pipeline()).replace("place,", "place,plain,")
    assert str(default_pipeline({"pipeline": edited})) == edited
    assert optimising(pipeline=str(default_pipeline())) == "keep-functions," + optimising()
