"""What a Python statement binds, what it reads, and what is left of it without its wording."""

import ast
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeGuard

MESSAGES = ("print.", "warnings.warn.", "logger.", "logging.")
ON_IMPORT = ""  # in place of a name, for a call that runs whenever its module is imported

Import = ast.Import | ast.ImportFrom


def normalised(node: Any) -> Any:
    """A syntax tree as nested lists, without docstrings. Stored digests depend on this form.

    Unlike `ast.dump`, it omits empty fields, which each Python version adds more of.
    """
    if isinstance(node, list):
        return [normalised(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, value) for name, value in ast.iter_fields(node) if value not in (None, [])]
    return type(node).__name__, [(name, normalised(value)) for name, value in fields]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


@cache
def stripped(statement: ast.stmt) -> tuple[ast.stmt, list[Import]]:
    """The statement without annotations, messages and imports; and those imports."""
    imports = [node for node in ast.walk(statement) if isinstance(node, Import)]
    for node in ast.walk(statement):
        for field in ("annotation", "returns", "exc", "cause", "msg"):
            if hasattr(node, field):
                setattr(node, field, None)
    _drop(statement, lambda node: isinstance(node, Import) or _is_message(node))
    read = {node.id for node in ast.walk(statement) if _is_read(node)}
    for function in ast.walk(statement):
        if isinstance(function, ast.FunctionDef):
            _drop(function, lambda node: _is_unread_text(node, read))
    return statement, imports


def _drop(tree: ast.AST, unwanted: Callable[[ast.stmt], bool]) -> None:
    for node in ast.walk(tree):
        for field in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(node, field, None), list):
                block[:] = [statement for statement in block if not unwanted(statement)]


def _is_message(node: ast.stmt) -> bool:
    call = node.value if isinstance(node, ast.Expr) else None
    return isinstance(call, ast.Call) and f"{dotted(call.func)}.".startswith(MESSAGES)


def _is_read(node: ast.AST) -> TypeGuard[ast.Name]:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)


def _is_unread_text(node: ast.stmt, read: set[str]) -> bool:
    """Such a variable held the wording of a message."""
    match node:
        case ast.Assign([ast.Name(name)], ast.JoinedStr() | ast.Constant(str())):
            return name not in read
    return False


def names_changed(node: ast.AST) -> Iterator[str]:
    """`TABLE[key] = value` and `TABLE.update(...)` count as parts of TABLE's definition."""
    match node:
        case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
            yield name
        case ast.alias(name, asname):
            yield asname or name.partition(".")[0]
        case ast.If(ast.Name("TYPE_CHECKING") | ast.Compare(ast.Name("__name__"))):
            return
        case ast.Expr(ast.Call(ast.Name())):
            yield ON_IMPORT
        case (
            ast.Expr(ast.Call(ast.Attribute(owner)))
            | ast.Subscript(owner, _, ast.Store())
            | ast.Attribute(owner, _, ast.Store())
        ):
            yield from (path.partition(".")[0] for path in paths_in(owner))
        case _:
            for child in ast.iter_child_nodes(node):
                yield from names_changed(child)


def paths_in(node: ast.AST) -> Iterator[str]:
    """Each name that is read, with the attributes that follow it."""
    if path := dotted(node):
        yield path
    else:
        for child in ast.iter_child_nodes(node):
            yield from paths_in(child)


def dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return (owner := dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""
