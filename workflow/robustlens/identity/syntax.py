"""Finds what a Python statement binds and reads, and strips the wording that changes no result."""

import ast
import builtins
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import cache
from typing import Any

# Calls that only show a message.
MESSAGES = ("print.", "warnings.warn.", "logger.", "logging.")
# Errors that only refuse bad input. Other exceptions may be caught, and so may steer the code.
REFUSALS = ("RobustlensError", "UnmeasurableError", "unknown_name")
ON_IMPORT = ""  # stands in for the name of a call that runs whenever its module is imported
# With these, code can reach a definition without naming it.
DYNAMIC = {
    *("globals", "vars", "eval", "exec", "__import__", "importlib", "runpy", "pkgutil"),
    "__init_subclass__",
}

Import = ast.Import | ast.ImportFrom


def normalised(node: Any) -> Any:
    """Return a syntax tree as nested lists, without docstrings.

    Stored digests depend on this exact layout. Unlike `ast.dump`, it omits empty fields, because
    each Python version adds more of them.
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
    """Remove a statement's annotations, imports, messages and input checks, in place.

    Return the statement and the imports that were removed.
    """
    imports = [node for node in ast.walk(statement) if isinstance(node, Import)]
    reads = _uses(statement, ast.Load)

    def is_read_elsewhere(node: ast.stmt) -> bool:
        return bool(_uses(node, ast.Store).keys() & (reads - _uses(node, ast.Load)))

    _drop(statement, lambda node: isinstance(node, Import))
    _drop(statement, lambda node: _only_reports(node) and not is_read_elsewhere(node))
    for node in ast.walk(statement):
        for field in ("annotation", "returns", "exc", "cause", "msg"):
            if hasattr(node, field):
                setattr(node, field, None)
    reads = _uses(statement, ast.Load)
    for function in ast.walk(statement):
        if isinstance(function, ast.FunctionDef):
            _drop(function, lambda node: _assigns_text(node) and not is_read_elsewhere(node))
    return statement, imports


def _drop(tree: ast.AST, unwanted: Callable[[ast.stmt], bool]) -> None:
    """Remove the unwanted statements from every block of the tree, in place."""
    for node in ast.walk(tree):
        for field in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(node, field, None), list):
                block[:] = [statement for statement in block if not unwanted(statement)]


def _only_reports(node: ast.stmt, refusing: bool = False) -> bool:
    """Return whether the statement is a message, or an `if` that only reports or refuses."""
    match node:
        case ast.Expr(ast.Call(function)):
            return f"{dotted(function)}.".startswith(MESSAGES)
        case ast.Raise(ast.Call(function)):
            return refusing and dotted(function) in REFUSALS
        case ast.If(_, [*wording, last], []):
            return all(map(_assigns_text, wording)) and _only_reports(last, refusing=True)
    return False


def _uses(tree: ast.AST, context: type[ast.expr_context]) -> Counter[str]:
    """Count how often each name is read (`ast.Load`) or assigned (`ast.Store`) in the tree."""
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return Counter(name.id for name in names if isinstance(name.ctx, context))


def _assigns_text(node: ast.stmt) -> bool:
    """Return whether the statement only assigns text to a variable, as in wording a message."""
    match node:
        case ast.Assign([ast.Name()], value):
            return _is_text(value)
    return False


def _is_text(node: ast.expr) -> bool:
    """Return whether the expression is visibly a string, or is built from a string."""
    match node:
        case ast.BinOp(left, _, right) | ast.IfExp(_, left, right):
            return _is_text(left) or _is_text(right)
        case ast.Call(ast.Attribute(owner)):
            return _is_text(owner)
    return isinstance(node, ast.JoinedStr) or (
        isinstance(node, ast.Constant) and isinstance(node.value, str)
    )


def names_changed(node: ast.AST) -> Iterator[str]:
    """Yield each name that a top-level statement binds or changes.

    `TABLE[key] = value` and `TABLE.update(...)` count as parts of TABLE's definition. A bare call
    of a function yields `ON_IMPORT`.
    """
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
    """Yield each name in the tree with the attributes that follow it, as in "torch.nn.Linear"."""
    if path := dotted(node):
        yield path
    else:
        for child in ast.iter_child_nodes(node):
            yield from paths_in(child)


def dotted(node: ast.AST) -> str:
    """Return a name and its attributes as a dotted path, or "" for any other expression."""
    if isinstance(node, ast.Attribute):
        return (owner := dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def is_plain_module(tree: ast.Module, users_modules: Collection[str]) -> bool:
    """Return whether each definition's meaning follows from the names that the definition uses.

    That holds if importing the module only binds names and runs none of the user's code, and if
    nothing in the module finds code by a computed name.
    """
    users_packages = {module.partition(".")[0] for module in users_modules}
    libraries, is_plain = set(dir(builtins)), True
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, Import) else ():
            origin = alias.name if isinstance(node, ast.Import) else node.module or ""  # type: ignore[attr-defined]
            is_users = getattr(node, "level", 0) or origin.partition(".")[0] in users_packages
            libraries |= set() if is_users else set(names_changed(alias))
            is_plain &= not (is_users and alias.name == "*") and origin not in DYNAMIC
    libraries -= {
        name for node in tree.body if not isinstance(node, Import) for name in _defined_by(node)
    }
    words = {getattr(node, "id", None) or getattr(node, "name", None) for node in ast.walk(tree)}
    uses_dynamic = words & DYNAMIC or any(
        f"{path}.".startswith("sys.modules.") or path.endswith(".__subclasses__")
        for path in paths_in(tree)
    )
    return is_plain and not uses_dynamic and all(_only_binds(node, libraries) for node in tree.body)


def _defined_by(node: ast.stmt) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Assign | ast.AnnAssign):
        yield from names_changed(node)


def _only_binds(node: ast.stmt, libraries: set[str]) -> bool:
    """Return whether the statement only binds names, and calls nothing but the `libraries`."""

    def is_from_library(code: ast.expr) -> bool:
        code = code.func if isinstance(code, ast.Call) else code
        return dotted(code).partition(".")[0] in libraries

    def calls_only_libraries(*parts: ast.expr | None) -> bool:
        calls = (
            child
            for part in parts
            if part
            for child in ast.walk(part)
            if isinstance(child, ast.Call)
        )
        return all(map(is_from_library, calls))

    match node:
        case ast.Import() | ast.ImportFrom() | ast.Pass() | ast.Expr(ast.Constant()):
            return True
        case ast.If(
            ast.Name("TYPE_CHECKING") | ast.Compare(ast.Name("__name__"), [ast.Eq()]), _, []
        ):
            return True
        case ast.FunctionDef(_, parameters, _, decorators):
            defaults = *parameters.defaults, *parameters.kw_defaults
            return all(map(is_from_library, decorators)) and calls_only_libraries(
                *decorators, *defaults
            )
        case ast.ClassDef(_, bases, [], body, decorators):
            is_inert = all(map(is_from_library, decorators)) and calls_only_libraries(
                *bases, *decorators
            )
            return is_inert and all(_only_binds(part, libraries) for part in body)
        case ast.Assign() | ast.AnnAssign():
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            parts = (part for target in targets for part in ast.walk(target))
            changes_another = any(isinstance(part, ast.Attribute | ast.Subscript) for part in parts)
            return not changes_another and calls_only_libraries(node.value)
    return False
