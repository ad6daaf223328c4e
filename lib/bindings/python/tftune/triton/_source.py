"""What a kernel's source tells: a hash of it, and which of its arguments it may read and write."""

import ast
import builtins
import functools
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


def _function_of(kernel: Any) -> Any:
    """The Python function under Triton's decorators; None for anything else."""
    if not isinstance(kernel, KernelInterface) and not type(kernel).__module__.startswith("triton."):
        return None
    inner = getattr(kernel, "fn", None)
    return inner if inspect.isfunction(inner) else _function_of(inner)


def _is_users(function: Any) -> bool:
    return function is not None and not str(function.__module__).startswith("triton.")


def _parse(function: Any) -> tuple[Any, dict[str, Any]]:
    """The function's syntax tree, and the values of the names from outside it."""
    source = "".join(inspect.getsourcelines(function)[0])
    # The decorators hold the configs, which may change without changing the kernel.
    start = re.search(r"^[ \t]*def\s", source, re.MULTILINE)
    tree = ast.parse(textwrap.dedent(source[start.start() if start else 0 :]))
    return tree, function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)


def _resolve(node: ast.AST, scope: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Attribute):
        owner = _resolve(node.value, scope)
        return vars(owner).get(node.attr) if isinstance(owner, ModuleType) else None
    return scope.get(node.id) if isinstance(node, ast.Name) else None


def _sources(function: Any, seen: set[Any]) -> Iterator[str]:
    seen.add(function)
    tree, scope = _parse(function)
    yield ast.unparse(tree)
    for node in ast.walk(tree):
        value = _resolve(node, scope)
        if isinstance(value, tl.constexpr):
            value = value.value
            yield repr(value) if _function_of(value) is None else ""
        if _is_users(callee := _function_of(value)) and callee not in seen:
            yield from _sources(callee, seen)


def source_hash(function: Any) -> str:
    """Of the kernel, the jitted functions that it calls and the constants that it reads.

    Triton's own key would change with the kernel's line number and with Triton's version. This one also ignores
    comments and formatting.
    """
    return hashlib.sha256("\n".join(_sources(function, set())).encode()).hexdigest()[:12]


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


@functools.lru_cache(maxsize=1024)
def accesses(function: Any, callers: tuple[Any, ...] = ()) -> Accesses:
    tree, scope = _parse(function)
    origins = _Origins(tree, inspect.signature(function).parameters)
    found = Accesses(makes_pointers="pointer_type" in ast.unparse(ast.Module(tree.body[0].body, [])))
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        name, callee = _called(call), _function_of(_resolve(call.func, scope))
        unpacks = any(isinstance(one, ast.Starred) for one in call.args) or not all(one.arg for one in call.keywords)
        if _is_users(callee) and callee not in callers and not unpacks and not inspect.getfullargspec(callee).varargs:
            inner = accesses(callee, (*callers, function))
            given = dict(zip(inspect.signature(callee).parameters, call.args, strict=False))
            given |= {str(one.arg): one.value for one in call.keywords}
            found.read |= origins.of(*(given[one] for one in inner.read & given.keys()))
            found.written |= origins.of(*(given[one] for one in inner.written & given.keys()))
            found.makes_pointers |= inner.makes_pointers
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
    return found
