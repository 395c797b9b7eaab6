"""Read one source's values, and lay them over those of weaker sources."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from passmgr.errors import OptionError, suggest
from passmgr.options.fields import without_options
from passmgr.options.findings import Findings
from passmgr.options.kinds import shown
from passmgr.options.spec import Option
from passmgr.options.table import OPTIONS

SPELLINGS: dict[str, Option[Any]] = {
    spelling: row
    for row in OPTIONS.values()
    for spelling in (*row.ge, row.pass_key, row.atc, row.atc and row.atc.removeprefix("--"))
    if spelling
} | OPTIONS

_GEARS = "Write the gears as dynamic_dims, such as '1;2;4'."
_NOT_OPTIONS = {
    "--dump_mode": "ATC's flag of this name is unrelated to the option dump_mode.",
    "--dynamic_batch_size": _GEARS,
    "--dynamic_image_size": _GEARS,
    "--framework": "passmgr reads ONNX models; leave it out.",
    "--input_format": "It is exported as ND with dynamic_dims; leave it out.",
    "--keep_dtype": "Set the attribute _keep_dtype with a rule in `attributes`.",
    "--model": "Give the model to the command itself.",
    "--output": "Give the output to the command itself.",
}


def find(spelling: object) -> Option[Any]:
    """Return the option that `spelling` stands for, or raise OptionError with the nearest."""
    if isinstance(spelling, str) and spelling in SPELLINGS:
        return SPELLINGS[spelling]
    text = str(spelling)[:80]
    advice = _NOT_OPTIONS.get("--" + text.removeprefix("--"))
    hint = f" {advice}" if advice else suggest(text, SPELLINGS)
    raise OptionError(
        f"{shown(spelling)} is not an option.{hint or ' `passmgr list options` shows them all.'}"
    )


ARGUMENT = "argument"

# Keys that the adapter always exports and that no option controls.
FIXED_KEYS = {"ge.inputPlacement": "DeviceHbm"}

# Our name and the adapter's for one thing, and the adapter's spelling of our value.
TWINS = {("soc_version", "soc_config"): "{}", ("opt_level", "oo_level"): "O{}"}
_OPPOSITES = {"enable_passes": "disable_passes", "disable_passes": "enable_passes"}


class Setting(NamedTuple):
    """A checked value, and where it came from. A value of None takes back a weaker source's."""

    value: Any
    source: str


def label(name: str, source: str, spelling: str | None = None) -> str:
    """Name an option for a message, with how and where the user gave it."""
    details = [f"as {spelling}"] if spelling and spelling != name else []
    if source != ARGUMENT:
        details.append(f"from {source}")
    return f"{name} ({', '.join(details)})" if details else name


def read_settings(
    pairs: Iterable[tuple[Any, object]], source: str, findings: Findings
) -> dict[str, Setting]:
    """Check the values of one source, under any spelling, and return the good ones by name."""
    pairs = list(pairs)
    raws = {key: raw for key, raw in pairs if isinstance(raw, str)}
    settings: dict[str, Setting] = {}
    spellings: dict[str, str] = {}
    for key, raw in pairs:
        if findings.full:
            break
        if key in FIXED_KEYS and raws.get(key) == FIXED_KEYS[key]:
            continue
        try:
            row = find(key)
        except OptionError as error:
            findings.problems.append(f"{error}" if source == ARGUMENT else f"{source}: {error}")
            continue
        if key in row.ge[1:] and key in raws and raws[key] == raws.get(row.ge[0]):
            continue  # an exported map repeats a value under the adapter's duplicate key
        where = label(row.name, source, key)
        if key != row.name or key in row.ge[:1]:
            raw = _from_ascend(row, raw)
        try:
            value = None if raw is None else row.kind.read(raw)
        except ValueError as error:
            findings.problems.append(f"{where}: {error}")
            findings.refused.add(row.name)
            continue
        if value is not None and (doubt := row.kind.doubt(raw)):
            findings.doubts.append(f"{where}: {doubt}")
        if row.name in settings and (earlier := settings[row.name].value) != value:
            findings.problems.append(
                f"{where}: given as {shown(value)}, but also as {shown(earlier)}"
                f" under {spellings[row.name]}. Keep one."
            )
        settings[row.name], spellings[row.name] = Setting(value, source), key
    if spellings.get("dynamic_dims") == "--dynamic_dims" and settings["dynamic_dims"].value:
        # ATC has no flag for the node type: its inputs are always placeholders.
        settings.setdefault("dynamic_node_type", Setting(1, source))
    return settings


def _from_ascend(row: Option[Any], raw: object) -> object:
    """Translate GE's and ATC's spellings of a value, and of no value."""
    if type(raw) is str or (type(raw) is int and abs(raw) < 10):
        meanings = {"": None, row.unset: None} | {text: ours for ours, text in row.spelling.items()}
        return meanings.get(str(raw), raw)
    return raw


def overlay(weaker: Mapping[str, Setting], stronger: Mapping[str, Setting]) -> dict[str, Setting]:
    """Return both sources' settings, the stronger's wherever they speak of the same thing."""
    merged = dict(weaker)
    for twins in TWINS:
        if any(name in stronger and stronger[name].value is not None for name in twins):
            merged = {name: setting for name, setting in merged.items() if name not in twins}
    for name, opposite in _OPPOSITES.items():
        if name in stronger and opposite in merged:
            overruled = set(map(without_options, stronger[name].value or ()))
            kept = tuple(
                item for item in merged[opposite].value if without_options(item) not in overruled
            )
            merged[opposite] = merged[opposite]._replace(value=kept)
    merged |= stronger
    return {name: setting for name, setting in merged.items() if setting.value is not None}
