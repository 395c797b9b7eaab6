"""The one reader of versioned JSON, and the header that writers put on it.

To change a format, raise its `version` and add a migration from the version before.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from passmgr.errors import ArtifactError, PassmgrError, other_version
from passmgr.files import text_of

Content = dict[str, Any]
"""The JSON object of a stored file."""
T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Format:
    """A kind of stored file. In each method, `where` names the file in messages.

    Attributes:
        what: Its name in messages, such as "cost profile".
        name: The value of its `format` key, or None if it has no such key.
        migrations: For each older version, what turns its content into that of the next.
        checksum: Computes the `checksum` key from all the others, as they are stored.
        error: What a bad file raises. The message ends with `way_out`.
    """

    what: str
    name: str | None = None
    version: int = 1
    migrations: Mapping[int, Callable[[Content], Content]] = field(default_factory=dict)
    checksum: Callable[[Content], str] | None = None
    error: type[PassmgrError] = ArtifactError
    way_out: str = "Compile the model again."

    def wrap(self, content: Mapping[str, Any]) -> Content:
        """Return what to store: the header, the content, and the checksum if there is one."""
        named = {"format": self.name} if self.name else {}
        stored: Content = {**named, "version": self.version, **content}
        return stored | {"checksum": self.checksum(stored)} if self.checksum else stored

    def read(self, path: Path, validate: Callable[[Content], T], where: object = None) -> T:
        """Return a file's content, migrated and then validated."""
        where = where or path
        try:
            data = path.read_bytes()
        except OSError as error:
            raise self._refusal(where, f"cannot be read: {error.strerror}") from None
        return self.load(self.parse(data, where), validate, where)

    def parse(self, data: bytes, where: object) -> Any:
        """Return the JSON that the bytes hold, unchecked."""
        try:
            return json.loads(text_of(data, errors="surrogatepass"))
        except RecursionError:
            raise self._refusal(where, "is damaged: its JSON is nested too deeply") from None
        except ValueError as error:
            raise self._refusal(where, f"is not valid JSON, or is cut short ({error})") from None

    def matches(self, stored: object) -> bool:
        """Tell whether parsed JSON is of this format, in any version."""
        return isinstance(stored, dict) and self.name in (None, stored.get("format"))

    def load(self, stored: Any, validate: Callable[[Content], T], where: object) -> T:
        """Undo `wrap`, migrate, and return what `validate` (a pydantic validator) makes of it."""
        from pydantic import ValidationError  # slow to import, and options files need none of it

        if not self.matches(stored):
            cause = f"its format is not {self.name!r}" if self.name else "it is no JSON object"
            raise self._refusal(where, f"is no {self.what}: {cause}")
        steps, content = self._steps(stored.get("version"), where), dict(stored)
        if self.checksum and content.pop("checksum", None) != self.checksum(content):
            raise self._refusal(where, "is damaged: it does not match its checksum")
        for key in ("format", "version") if self.name else ("version",):
            del content[key]
        try:
            return validate(self._migrated(content, steps, where))
        except ValidationError as error:
            key = ".".join(map(str, error.errors()[0]["loc"]))
            raise self._refusal(where, f"is damaged: {key!r} is missing or wrong") from None

    def migrate(self, content: Content, version: object, where: object) -> Content:
        """Return content of the given version as the current one has it."""
        return self._migrated(content, self._steps(version, where), where)

    def _steps(self, version: object, where: object) -> range:
        for known in (*self.migrations, self.version):
            if known == version:
                return range(known, self.version)
        is_compiled = self.error is ArtifactError
        raise self.error(other_version(where, version, self.version, is_compiled=is_compiled))

    def _migrated(self, content: Content, steps: range, where: object) -> Content:
        for version in steps:
            migration = self.migrations[version]
            try:
                content = migration(content)
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                raise self._refusal(
                    where, f"is damaged: it is no valid version {version}"
                ) from error
        return content

    def _refusal(self, where: object, fault: str) -> PassmgrError:
        return self.error(f"{where} {fault}. {self.way_out}")
