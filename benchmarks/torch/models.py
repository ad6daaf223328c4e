"""What both PyTorch benchmarks share: a real model, real text, and the summary of paired times."""

import statistics
from collections.abc import Sequence
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers


def load(name: str) -> Any:
    """In fp32. The weights are copied out of the mapped checkpoint, whose misalignment would slow PyTorch down."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()
    return model


def tokens(name: str, *shape: int) -> torch.Tensor:
    """From the start of Python's language reference, which comes with the interpreter."""
    count = torch.Size(shape).numel()
    text = " ".join(" ".join(topics.values()).split()[:count])
    return torch.tensor(transformers.AutoTokenizer.from_pretrained(name)(text).input_ids[:count]).view(shape)


def speed_up(theirs: Sequence[float], ours: Sequence[float]) -> str:
    """The median of the rounds' ratios, and their quartiles."""
    low, median, high = statistics.quantiles([a / b for a, b in zip(theirs, ours, strict=True)], method="inclusive")
    return f"**{median:.2f}** ({low:.2f}-{high:.2f})"


def heading(name: str) -> str:
    return f"{name}, PyTorch {torch.__version__}, {torch.get_num_threads()} threads"
