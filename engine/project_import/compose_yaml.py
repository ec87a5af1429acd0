"""Parses the YAML of a Compose file, with its anchors and merge keys, as a tree of text."""

from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from ..util.errors import CrenelError
from .tree import KeyTree, as_list, as_map, checked_text, is_map

# Both count an alias each time that it is used.
VALUE_LIMIT, TEXT_LIMIT = 100_000, 4_000_000
DEPTH_LIMIT = 32

type KeyPath = tuple[str, ...]


class ComposeDocument:
    def __init__(self, text: str, name: str) -> None:
        self.replaced: list[KeyPath] = []
        """The keys tagged `!reset` or `!override`, at which what earlier files say is dropped."""
        self._name = name
        self._values = self._text = 0
        yaml: Any = YAML(typ="safe", pure=True)
        yaml.composer.warn_double_anchors = False
        try:
            roots = [self._value(node, ()) for node in yaml.compose_all(text)]
        except (YAMLError, RecursionError, AssertionError, ValueError, OverflowError) as error:
            mark = getattr(error, "problem_mark", None)
            problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
            place = f"{name}:{mark.line + 1}" if mark else name
            raise CrenelError(f"{place}: this is not valid YAML: {problem}") from None
        if not all(isinstance(root, dict | None) for root in roots):
            raise CrenelError(f"{name}: expected lines of the form `key: value`")
        self.parts: list[KeyTree] = [as_map(root) for root in roots]
        """One for each YAML document in the file."""

    def _value(self, node: Any, path: KeyPath, depth: int = 0) -> Any:
        self._values += 1
        self._text += len(node.value)
        if self._values > VALUE_LIMIT or self._text > TEXT_LIMIT or depth > DEPTH_LIMIT:
            raise self._error(
                node,
                f"with its aliases, a file holds at most {VALUE_LIMIT} values "
                f"and {TEXT_LIMIT} characters, {DEPTH_LIMIT} deep",
            )
        if node.id == "mapping":
            return self._mapping(node, path, depth + 1)
        if node.id == "sequence":
            return [self._value(each, (*path, ""), depth + 1) for each in node.value]
        return None if str(node.tag).endswith(":null") else node.value

    def _mapping(self, node: Any, path: KeyPath, depth: int) -> KeyTree:
        inherited: KeyTree = {}
        own: KeyTree = {}
        for key, child in node.value:
            if key.id != "scalar":
                raise self._error(key, "a key must be a word")
            name = checked_text(key.value)
            if name == "<<":
                for each in as_list(self._value(child, path, depth)):
                    if not is_map(each):
                        raise self._error(key, "<< takes a map, or a list of maps")
                    inherited = each | inherited
                continue
            if name in own:
                raise self._error(key, f"{name[:80]} is set twice")
            if str(child.tag) in ("!reset", "!override"):
                self.replaced.append((*path, name))
            if str(child.tag) != "!reset":
                own[name] = self._value(child, (*path, name), depth)
        return inherited | own

    def _error(self, node: Any, problem: str) -> CrenelError:
        return CrenelError(f"{self._name}:{node.start_mark.line + 1}: {problem}")
