"""Finds the layers whose weight a module above them reads itself, as in `self.proj.weight @ x`.

Such a layer may never be called. This goes by the names in the module's code, so it misses a weight that is reached in
another way, such as by an index.
"""

import dis
import inspect
from collections.abc import Iterator
from types import CodeType

import torch

# What may follow a weight in an expression that needs none of its values. "Tensor" is for isinstance.
_DESCRIPTIONS = (("dtype",), ("device",), ("shape",), ("size",), ("ndim",), ("requires_grad",), ("torch", "Tensor"))


def _forward_code(kind: type) -> Iterator[CodeType]:
    """The code of `forward`, of the methods that it names, and so on."""
    own = [one for one in kind.__mro__ if one not in torch.nn.Module.__mro__]
    names, seen = ["forward"], {"forward"}
    for name in names:
        methods = (inspect.unwrap(method) for one in own if inspect.isfunction(method := vars(one).get(name)))
        codes = [method.__code__ for method in methods if inspect.isfunction(method)]
        for code in codes:
            yield code
            codes += (inner for inner in code.co_consts if isinstance(inner, CodeType))
            names += set(code.co_names) - seen
            seen.update(code.co_names)


def _names_before_weight(kind: type) -> set[str]:
    found = set()
    for code in _forward_code(kind):
        if "weight" in code.co_names:
            words = [one.argval for one in dis.get_instructions(code) if one.opname != "EXTENDED_ARG"]
            for at, word in enumerate(words):
                if word == "weight" and not any(tuple(words[at + 1 :][: len(one)]) == one for one in _DESCRIPTIONS):
                    found.add(words[at - 1])
    return found


def read_by_parents(model: torch.nn.Module) -> set[torch.nn.Module]:
    names = {kind: _names_before_weight(kind) for kind in set(map(type, model.modules()))}
    return {
        module
        for parent in model.modules()
        if names[type(parent)]
        for path, module in parent.named_modules(remove_duplicate=False)
        if path.rpartition(".")[2] in names[type(parent)]
    }
