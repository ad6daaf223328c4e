"""What the PyTorch benchmarks share: real models, real text, a peer's mixed precision, interleaved rounds."""

import random
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers

Times = dict[str, list[float]]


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


def interleaved(sides: Mapping[str, Callable[[], object]], rounds: int) -> Times:
    """The seconds of each side in each round. A round runs the sides in random order."""
    times: Times = {name: [] for name in sides}
    for _ in range(rounds):
        for name in random.sample(list(sides), len(sides)):
            start = time.perf_counter()
            sides[name]()
            times[name].append(time.perf_counter() - start)
    return times


def speed_up(theirs: Sequence[float], ours: Sequence[float]) -> str:
    """The median of the rounds' ratios, and their quartiles."""
    low, median, high = statistics.quantiles([a / b for a, b in zip(theirs, ours, strict=True)], method="inclusive")
    return f"**{median:.2f}** ({low:.2f}-{high:.2f})"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(name: str, *columns: str) -> None:
    print(f"\n{name}, PyTorch {torch.__version__}, {torch.get_num_threads()} threads\n")
    row(*columns)
    print("|---" * len(columns) + "|")
