"""Reads a YAML file into a tree of texts that know their line.

Scalars stay as they were typed, so YAML's guesses (`off` is false, `1:30` is 90) never apply.
"""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TypeVar

import yaml

from nvm_staging.errors import BadInput
from nvm_staging.policy.settings import suggest

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_ENTRIES = 50_000

T = TypeVar("T")


@dataclass(frozen=True)
class Entry:
    """A key and its value. None is YAML's null."""

    place: str
    key: str
    value: "str | list[Entry] | dict[str, Entry] | None"

    @property
    def origin(self) -> str:
        shown = f": {self.value}" if isinstance(self.value, str) else ""
        return f"{self.place}: '{self.key}{shown}'"

    def refuse(self, complaint: str) -> BadInput:
        return BadInput(f"{self.origin} {complaint}")

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.refuse("needs a single value; write it after the colon")
        return self.value

    def parse(self, parser: Callable[[str], T]) -> T:
        try:
            return parser(self.text())
        except ValueError as error:
            raise self.refuse(str(error)) from None

    def parse_key(self, parser: Callable[[str], T]) -> T:
        try:
            return parser(self.key)
        except ValueError as error:
            raise self.refuse(str(error)) from None

    def one_or_several(self) -> "list[Entry]":
        if isinstance(self.value, list):
            return self.value
        return [] if self.value is None else [self]

    def mapping(self) -> "dict[str, Entry]":
        if self.value is None:
            return {}
        if not isinstance(self.value, dict):
            raise self.refuse("needs keys; write 'key: value' lines, indented below it")
        return self.value

    def fields(self, known: Collection[str]) -> "dict[str, Entry]":
        """The mapping under its known keys, in which case, `-` and `_` make no difference."""
        spellings = {key.replace("-", "_"): key for key in known}
        found: dict[str, Entry] = {}
        for typed, entry in self.mapping().items():
            key = spellings.get(typed.lower().replace("-", "_"))
            if key is None:
                raise BadInput(f"{entry.place}: unknown key '{typed}'; {suggest(typed, known)}")
            if key in found:
                raise entry.refuse("is given twice; remove one")
            found[key] = entry
        return found


class _Converter:
    """Follows aliases, within limits that a few nested ones would otherwise escape."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.entries = 0

    def convert(self, key: str, line: int, node: yaml.Node, depth: int) -> Entry:
        place = f"{self.path}:{line + 1}"
        self.entries += 1
        if depth > MAX_DEPTH:
            raise BadInput(f"{place}: nested more than {MAX_DEPTH} deep; flatten it")
        if self.entries > MAX_ENTRIES:
            raise BadInput(f"{place}: more than {MAX_ENTRIES} entries; use fewer aliases")
        if isinstance(node, yaml.MappingNode):
            return Entry(place, key, self._mapping(node, depth + 1))
        if isinstance(node, yaml.SequenceNode):
            items = [self.convert(key, n.start_mark.line, n, depth + 1) for n in node.value]
            return Entry(place, key, items)
        if "\ufffd" in node.value + key:
            raise BadInput(f"{place}: not UTF-8 or UTF-16 text; save the file as UTF-8")
        return Entry(place, key, None if node.tag.endswith(":null") else node.value.strip())

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Entry]:
        own: dict[str, Entry] = {}
        merged: dict[str, Entry] = {}
        for name, value in node.value:
            line = name.start_mark.line
            if not isinstance(name, yaml.ScalarNode):
                raise BadInput(f"{self.path}:{line + 1}: a key must be plain text; quote it")
            entry = self.convert(name.value.strip(), line, value, depth)
            if entry.key == "<<":
                for source in entry.one_or_several():
                    merged = source.mapping() | merged
            elif entry.key in own:
                raise entry.refuse("is given twice; remove one")
            else:
                own[entry.key] = entry
        return merged | own


def _decode(data: bytes) -> str:
    # JSON's rules for telling UTF-8, -16 and -32 apart are YAML's too. A stray byte in a
    # comment does no harm; in a key or a value it is refused later.
    text = data.decode(json.detect_encoding(data), errors="replace")
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\xa0", " ")


def _broken(path: str, text: str, error: yaml.YAMLError) -> BadInput:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return BadInput(f"{path}: not a text file; save it as YAML in UTF-8")
    mark = error.problem_mark
    tab = text[mark.index : mark.index + 1] == "\t"
    fix = "use spaces, not tabs" if tab else "check the indentation, colons, quotes and brackets"
    return BadInput(f"{path}:{mark.line + 1}: broken YAML ({error.problem}); {fix}")


def read(path: str) -> Entry:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}; name a readable file") from None
    if len(data) > MAX_BYTES:
        raise BadInput(f"{path} is larger than {MAX_BYTES // 1024} KiB; name the site's YAML file")
    # Tabs at the end of a line are invisible, and PyYAML stumbles over them.
    text = "\n".join(line.rstrip() for line in _decode(data).splitlines())
    try:
        documents = list(yaml.compose_all(text, Loader=yaml.SafeLoader))
    except yaml.YAMLError as error:
        raise _broken(path, text, error) from None
    except RecursionError:
        raise BadInput(f"{path}: nested more than {MAX_DEPTH} deep; flatten it") from None
    roots = [node for node in documents if node.value]
    if not roots:
        return Entry(path, "", None)
    if len(roots) > 1:
        raise BadInput(f"{path}: holds several YAML documents; remove the '---' between them")
    if not isinstance(roots[0], yaml.MappingNode):
        raise BadInput(f"{path}: has no keys; write lines like 'ssd_dir: /local'")
    return _Converter(path).convert("", 0, roots[0], 0)
