"""What a kernel's source tells: a hash of it, and which of its arguments it may read and write."""

import ast
import builtins
import hashlib
import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import triton.language as tl
from triton.runtime import KernelInterface

_LOADS = ("load", "load_tensor_descriptor")
_STORES = ("store", "store_tensor_descriptor")
_MAY_DO_ANYTHING = re.compile("atomic|scatter|gather|asm|extern")


def jitted_in(kernel: Any) -> Any:
    """What triton.jit made, from under any other decorators; None for anything else."""
    if not isinstance(kernel, KernelInterface) and not type(kernel).__module__.startswith("triton."):
        return None
    inner = getattr(kernel, "fn", None)
    return kernel if inspect.isfunction(inner) else jitted_in(inner)


def _is_users(jitted: Any) -> bool:
    return jitted is not None and not str(jitted.fn.__module__).startswith("triton.")


def _parse(jitted: Any) -> tuple[Any, dict[str, Any]]:
    """The function's syntax tree, and the values of the names from outside it."""
    function = jitted.fn
    # The file may have changed or gone since. Only the interpreter keeps no text of its own.
    source = getattr(jitted, "src", None) or inspect.getsource(function)
    # The decorators hold the configs, which may change without changing the kernel.
    start = re.search(r"^[ \t]*def\s", source, re.MULTILINE)
    tree = ast.parse(textwrap.dedent(source[start.start() if start else 0 :]))
    return tree, function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)


def _resolve(node: ast.AST, scope: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Attribute):
        owner = _resolve(node.value, scope)
        return vars(owner).get(node.attr) if isinstance(owner, ModuleType) else None
    return scope.get(node.id) if isinstance(node, ast.Name) else None


def _sources(jitted: Any, seen: set[Any]) -> Iterator[str]:
    seen.add(jitted.fn)
    tree, scope = _parse(jitted)
    yield ast.unparse(tree)
    for node in ast.walk(tree):
        value = _resolve(node, scope)
        if isinstance(value, tl.constexpr):
            value = value.value
            yield repr(value) if jitted_in(value) is None else ""
        if _is_users(callee := jitted_in(value)) and callee.fn not in seen:
            yield from _sources(callee, seen)


def source_hash(jitted: Any) -> str:
    """Of the kernel, the jitted functions that it calls and the constants that it reads.

    Triton's own key would change with the kernel's line number and with Triton's version. This one also ignores
    comments and formatting.
    """
    return hashlib.sha256("\n".join(_sources(jitted, set())).encode()).hexdigest()[:12]


@dataclass
class Accesses:
    """Parameters that an address may be made of. They include sizes and strides, and any that are in doubt."""

    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    makes_pointers: bool = False  # From integers, so it may reach any memory.


def _called(node: ast.Call) -> str:
    return getattr(node.func, "attr", None) or getattr(node.func, "id", "")


class _Origins:
    """The parameters that each variable of a function may be made of, wherever it is assigned."""

    def __init__(self, tree: ast.AST, parameters: Iterable[str]) -> None:
        self._of = defaultdict(set, {name: {name} for name in parameters})
        flows: list[tuple[ast.AST, ast.AST]] = []
        for node in ast.walk(tree):
            if isinstance(node, ast.Assign):
                flows += [(target, node.value) for target in node.targets]
            elif isinstance(node, ast.AugAssign | ast.AnnAssign | ast.NamedExpr) and node.value is not None:
                flows.append((node.target, node.value))
            elif isinstance(node, ast.For | ast.comprehension):
                flows.append((node.target, node.iter))
        known = -1
        while known != (known := sum(map(len, self._of.values()))):
            for target, value in flows:
                for name in ast.walk(target):
                    if isinstance(name, ast.Name):
                        self._of[name.id] |= self.of(value)

    def of(self, *nodes: ast.AST) -> set[str]:
        found: set[str] = set()
        for node in nodes:
            if isinstance(node, ast.Name):
                found |= self._of[node.id]
            elif not (isinstance(node, ast.Call) and _called(node) in _LOADS):
                found |= self.of(*ast.iter_child_nodes(node))
        return found


def accesses(jitted: Any, known: dict[Any, Accesses | None] | None = None) -> Accesses:
    """`known` has the functions that were met on the way here. Those that are not yet analysed have None."""
    known = {} if known is None else known
    known[jitted.fn] = None
    tree, scope = _parse(jitted)
    origins = _Origins(tree, inspect.signature(jitted.fn).parameters)
    found = Accesses(makes_pointers="pointer_type" in ast.unparse(ast.Module(tree.body[0].body, [])))
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        name, callee = _called(call), jitted_in(_resolve(call.func, scope))
        unpacks = any(isinstance(one, ast.Starred) for one in call.args) or not all(one.arg for one in call.keywords)
        inner = None
        if _is_users(callee):
            inner = known[callee.fn] if callee.fn in known else accesses(callee, known)
        if inner is not None and not unpacks and not inspect.getfullargspec(callee.fn).varargs:
            given = dict(zip(inspect.signature(callee.fn).parameters, call.args, strict=False))
            given |= {str(one.arg): one.value for one in call.keywords}
            found.read |= origins.of(*(given[one] for one in inner.read & given.keys()))
            found.written |= origins.of(*(given[one] for one in inner.written & given.keys()))
        elif name in _LOADS + _STORES and not _is_users(callee):
            # The address is the first argument, or the descriptor whose method this is.
            (found.read if name in _LOADS else found.written).update(
                origins.of(call.func, *call.args[:1] or call.keywords)
            )
        elif (
            _is_users(callee)
            or _MAY_DO_ANYTHING.search(name)
            or not any(hasattr(owner, name) for owner in (tl, tl.math, tl.tensor, builtins))
        ):
            found.read |= origins.of(call)
            found.written |= origins.of(call)
        found.makes_pointers |= inner is not None and inner.makes_pointers
    known[jitted.fn] = found
    return found
