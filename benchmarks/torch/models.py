"""What the PyTorch benchmarks share: real models, real text, a peer's mixed precision, interleaved rounds."""

import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers

sys.path.append(str(Path(__file__).resolve().parents[1] / "common"))
from rounds import Ratio, interleave


def load(name: str, dtype: torch.dtype | None = None, kind: Any = transformers.AutoModelForCausalLM) -> Any:
    """In the checkpoint's type by default. A config.json alone gives random weights, which serve for timing.

    The weights are copied out of the mapped checkpoint, whose misalignment would slow PyTorch down.
    """
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if Path(name).is_file():
        torch.manual_seed(0)
        config = transformers.AutoConfig.from_pretrained(name)
        return kind.from_config(config, dtype=dtype or config.dtype).eval()
    model = kind.from_pretrained(name, dtype=dtype or "auto")
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()
    return model


def words() -> list[str]:
    """Python's language reference, which comes with the interpreter."""
    return " ".join(topics.values()).split()


def tokens(name: str, *shape: int) -> torch.Tensor:
    if Path(name).is_file():
        return torch.randint(3, 1000, shape)
    count = torch.Size(shape).numel()
    text = " ".join(words()[:count])
    return torch.tensor(transformers.AutoTokenizer.from_pretrained(name)(text).input_ids[:count]).view(shape)


class OnMasters:
    """As offloaded training does, a step widens the gradients, steps in fp32, and narrows the weights."""

    def __init__(self, weights: Iterable[Any], kind: Any, **options: object) -> None:
        self.weights = list(weights)
        self.masters: list[Any] = [torch.nn.Parameter(one.detach().float()) for one in self.weights]
        for one in self.masters:
            one.grad = torch.zeros_like(one)
        self.optimizer = kind(self.masters, weight_decay=0.01, **options)

    def step(self) -> None:
        with torch.no_grad():
            torch._foreach_copy_([one.grad for one in self.masters], [one.grad for one in self.weights])
            self.optimizer.step()
            torch._foreach_copy_(self.weights, self.masters)


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def interleaved(sides: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    """The seconds of each side in each round."""
    return interleave({name: partial(seconds_of, call) for name, call in sides.items()}, rounds)


def speed_up(theirs: Sequence[float], ours: Sequence[float]) -> str:
    return f"{Ratio.paired(theirs, ours):.2f}"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(name: str, *columns: str) -> None:
    print(f"\n{name}, PyTorch {torch.__version__}, {torch.get_num_threads()} threads\n")
    row(*columns)
    print("|---" * len(columns) + "|")
