"""Reads YAML as it was written: the name 0.10 stays distinct from 0.1, and no key may repeat.

Apart from integers and null, a setting stays text until its own field reads it. `arguments` have no
fields to give their types, so the spelling of each argument decides its type.
"""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from robustlens.errors import RobustlensError

LARGEST_FILE = 10**6  # bytes
DEEPEST, MOST_VALUES = 30, 100_000  # limits on nesting and size, with every alias expanded

NULL_SPELLINGS = ("", "~", "null", "Null", "NULL")
BOOLEANS = {
    spelling: truth
    for truth, words in ((True, ("true", "yes", "on")), (False, ("false", "no", "off")))
    for word in words
    for spelling in (word, word.title(), word.upper())
}
WHOLE = re.compile(r"0|-?[1-9]\d{0,99}", re.ASCII)
PYTHON_VALUE = re.compile(r"None|[-+]?\.?\d[\w.+-]{0,99}|\([-+\d., ]{0,200}\)")
MERGE = "tag:yaml.org,2002:merge"


def read_file(path: Path) -> dict[str, Any]:
    """Return the settings in a YAML or JSON config file. A file of only comments has none."""
    if path.stat().st_size > LARGEST_FILE:
        raise RobustlensError(f"{path} is over {LARGEST_FILE:,} bytes, too large for a config.")
    content = path.read_bytes()
    # JSON is YAML, except that it may be indented with tabs.
    settings = read_yaml(content.expandtabs() if path.suffix == ".json" else content, str(path))
    if not isinstance(settings, dict | None):
        raise RobustlensError(f"{path} must hold keys and their values, as in `scale: small`.")
    return settings or {}


def read_yaml(text: str | bytes, origin: str, typed: bool = False) -> Any:
    """Parse YAML text, whose source error messages call `origin`.

    With `typed`, booleans and fractional numbers are converted too, as `arguments` need. No message
    quotes the text, which may hold a credential.
    """
    try:
        root = yaml.compose(text, yaml.SafeLoader)
        return root and _value(root, typed, 0, count())
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "" if isinstance(error, _Refusal) else " Put text that holds : or # in quotes."
        raise RobustlensError(f"Cannot read {origin}{line}: {error.problem}.{hint}") from None
    except yaml.YAMLError:
        raise RobustlensError(f"{origin} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise RobustlensError(f"{origin} is nested over {DEEPEST} deep. Flatten it.") from None


class _Refusal(yaml.MarkedYAMLError):
    """Reports YAML that is valid, but that a config may not contain."""

    def __init__(self, node: yaml.Node, problem: str) -> None:
        super().__init__(problem=problem, problem_mark=node.start_mark)


def _value(node: yaml.Node, typed: bool, depth: int, seen: Iterator[int]) -> Any:
    """Convert a YAML node to a Python value. `seen` counts the nodes, to limit alias expansion."""
    if depth > DEEPEST or next(seen) > MOST_VALUES:
        limit = f"{MOST_VALUES:,} values, nested {DEEPEST} deep"
        raise _Refusal(node, f"with its aliases written out, it may hold at most {limit}")
    if not node.tag.startswith("tag:yaml.org,2002:") or "python" in node.tag:
        raise _Refusal(node, "tags are not read. Write a plain value")
    if isinstance(node, yaml.ScalarNode):
        return _scalar(node, typed)
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, typed, depth + 1, seen) for item in node.value]
    inherited: dict[Any, Any] = {}
    explicit: dict[Any, Any] = {}
    for key_node, item in node.value:
        if not isinstance(key_node, yaml.ScalarNode):
            raise _Refusal(key_node, "a key must be a name or a number")
        is_word = key_node.value in BOOLEANS and key_node.value.lower() not in ("true", "false")
        key = _scalar(key_node, typed) if typed and not is_word else key_node.value
        value = _value(item, typed or key == "arguments", depth + 1, seen)
        if key_node.tag == MERGE:
            for part in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(part, dict):
                    raise _Refusal(key_node, "<< takes a mapping")
                inherited |= part
        elif key in explicit:
            raise _Refusal(key_node, f"'{key}' is written twice. Join the two")
        else:
            explicit[key] = value
    return inherited | explicit


def _scalar(node: yaml.ScalarNode, typed: bool) -> Any:
    """Convert a YAML scalar to None, an integer or text. With `typed`, other types are read too."""
    text: str = node.value
    # `!!str 5` is text. An explicit tag is recognised by differing from what the spelling implies.
    implied = yaml.resolver.Resolver().resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
    if node.style or node.tag == "tag:yaml.org,2002:str" != implied:
        return text
    if text in NULL_SPELLINGS:
        return None
    if WHOLE.fullmatch(text):
        return int(text)
    if typed and (levels := re.fullmatch(r"(\d{1,3}(\.\d+)?)/255", text)):
        return float(levels[1]) / 255
    if typed and text in BOOLEANS:
        return BOOLEANS[text]
    if typed and text.lower().lstrip("+-") in (".inf", ".nan"):
        return float(text.replace(".", ""))
    if typed and PYTHON_VALUE.fullmatch(text):
        with suppress(ValueError, SyntaxError):
            if not isinstance(value := ast.literal_eval(text), complex):
                return list(value) if isinstance(value, tuple) else value
    return text
