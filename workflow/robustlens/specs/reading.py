"""YAML as it was written: 0.10 stays another name than 0.1, and no key is lost to its twin.

Settings stay text until their own field reads them. Only `arguments` have no field to
say their types, so there the spelling decides.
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
DEEPEST, MOST_VALUES = 30, 100_000  # once every alias is written out

NOTHING = ("", "~", "null", "Null", "NULL")
TRUTHS = {
    spelling: truth
    for truth, words in ((True, ("true", "yes", "on")), (False, ("false", "no", "off")))
    for word in words
    for spelling in (word, word.title(), word.upper())
}
WHOLE = re.compile(r"0|-?[1-9]\d{0,99}", re.ASCII)
PYTHON_VALUE = re.compile(r"None|[-+]?\.?\d[\w.+-]{0,99}|\([-+\d., ]{0,200}\)")
MERGE = "tag:yaml.org,2002:merge"


def read_file(path: Path) -> dict[str, Any]:
    """A file with nothing but comments changes no setting."""
    if path.stat().st_size > LARGEST_FILE:
        raise RobustlensError(f"{path} is over {LARGEST_FILE:,} bytes, and so no config.")
    content = path.read_bytes()
    # JSON is YAML, except that it may be indented with tabs.
    found = read_yaml(content.expandtabs() if path.suffix == ".json" else content, str(path))
    if not isinstance(found, dict | None):
        raise RobustlensError(f"{path} must hold keys and their values, as in `scale: small`.")
    return found or {}


def read_yaml(text: str | bytes, origin: str, typed: bool = False) -> Any:
    """No message quotes the text, which may hold a credential."""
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
    def __init__(self, node: yaml.Node, problem: str) -> None:
        super().__init__(problem=problem, problem_mark=node.start_mark)


def _value(node: yaml.Node, typed: bool, depth: int, seen: Iterator[int]) -> Any:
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
    own: dict[Any, Any] = {}
    for key_node, item in node.value:
        if not isinstance(key_node, yaml.ScalarNode):
            raise _Refusal(key_node, "a key must be a name or a number")
        is_word = key_node.value in TRUTHS and key_node.value.lower() not in ("true", "false")
        key = _scalar(key_node, typed) if typed and not is_word else key_node.value
        value = _value(item, typed or key == "arguments", depth + 1, seen)
        if key_node.tag == MERGE:
            for part in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(part, dict):
                    raise _Refusal(key_node, "<< takes a mapping")
                inherited |= part
        elif key in own:
            raise _Refusal(key_node, f"'{key}' is written twice. Join the two")
        else:
            own[key] = value
    return inherited | own


def _scalar(node: yaml.ScalarNode, typed: bool) -> Any:
    text: str = node.value
    # `!!str 5` is text: that tag is not the one that its spelling implies.
    implied = yaml.resolver.Resolver().resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
    if node.style or node.tag == "tag:yaml.org,2002:str" != implied:
        return text
    if text in NOTHING:
        return None
    if WHOLE.fullmatch(text):
        return int(text)
    if typed and (levels := re.fullmatch(r"(\d{1,3}(\.\d+)?)/255", text)):
        return float(levels[1]) / 255
    if typed and text in TRUTHS:
        return TRUTHS[text]
    if typed and text.lower().lstrip("+-") in (".inf", ".nan"):
        return float(text.replace(".", ""))
    if typed and PYTHON_VALUE.fullmatch(text):
        with suppress(ValueError, SyntaxError):
            if not isinstance(value := ast.literal_eval(text), complex):
                return list(value) if isinstance(value, tuple) else value
    return text
