"""Writes a GGUF with a well-known model's shapes and formats, and random weights, for llama-bench."""

import argparse
import functools
import re
import string
from dataclasses import dataclass, field, replace
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

Shape = tuple[int, ...]


@dataclass
class Model:
    architecture: str
    layers: int
    vocabulary: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    head: int
    experts: int = 0  # The models with experts also have an output layer apart from the table of tokens.
    period: int = 1  # The last of so many layers attends to all tokens.
    more: dict[str, int | list[int]] = field(default_factory=dict)


DELTA_KEY_HEADS, DELTA_HEADS, DELTA_HEAD, DELTA_TAPS = 16, 32, 128, 4
DELTA_NET: dict[str, int | list[int]] = {
    "ssm.group_count": DELTA_KEY_HEADS,
    "ssm.time_step_rank": DELTA_HEADS,
    "ssm.state_size": DELTA_HEAD,
    "ssm.inner_size": DELTA_HEADS * DELTA_HEAD,
    "ssm.conv_kernel": DELTA_TAPS,
    "rope.dimension_count": 64,
    "rope.dimension_sections": [11, 11, 10, 0],
}
WINDOW, USED = "attention.sliding_window", "expert_used_count"
MODELS = {
    "qwen3-1.7b": Model("qwen3", 28, 151936, 2048, 6144, 16, 8, 128),
    "qwen3-30b-a3b": Model("qwen3moe", 48, 151936, 2048, 768, 32, 4, 128, experts=128, more={USED: 8}),
    "qwen3.5-4b": Model("qwen35", 32, 248320, 2560, 9216, 16, 4, 256, period=4, more=DELTA_NET),
    "gemma-3-4b": Model("gemma3", 34, 262208, 2560, 10240, 8, 4, 256, period=6, more={WINDOW: 1024}),
    "gpt-oss-20b": Model("gpt-oss", 24, 201088, 2880, 2880, 64, 8, 64, 32, period=2, more={USED: 4, WINDOW: 128}),
}


def mixer_shapes(model: Model, layer: int) -> dict[str, Shape]:
    """Attention, or the gated delta net that takes its place."""
    width, queries, keys = model.width, model.heads * model.head, model.kv_heads * model.head
    if model.architecture == "qwen35" and (layer + 1) % model.period != 0:
        inner, channels = DELTA_HEADS * DELTA_HEAD, (2 * DELTA_KEY_HEADS + DELTA_HEADS) * DELTA_HEAD
        return {
            "attn_qkv.weight": (channels, width),
            "attn_gate.weight": (inner, width),
            "ssm_conv1d.weight": (channels, DELTA_TAPS),
            "ssm_alpha.weight": (DELTA_HEADS, width),
            "ssm_beta.weight": (DELTA_HEADS, width),
            "ssm_a": (DELTA_HEADS,),
            "ssm_dt.bias": (DELTA_HEADS,),
            "ssm_norm.weight": (DELTA_HEAD,),
            "ssm_out.weight": (width, inner),
        }
    shapes: dict[str, Shape] = {
        "attn_q.weight": (queries * (2 if model.architecture == "qwen35" else 1), width),  # With a gate.
        "attn_k.weight": (keys, width),
        "attn_v.weight": (keys, width),
        "attn_output.weight": (width, queries),
    }
    if model.architecture == "gpt-oss":
        return shapes | {"attn_sinks.weight": (model.heads,)}
    return shapes | {"attn_q_norm.weight": (model.head,), "attn_k_norm.weight": (model.head,)}


def layer_shapes(model: Model, layer: int) -> dict[str, Shape]:
    shapes = mixer_shapes(model, layer)
    suffix, stack = ("_exps", (model.experts,)) if model.experts else ("", ())
    shapes |= {f"ffn_{name}{suffix}.weight": (*stack, model.hidden, model.width) for name in ("gate", "up")}
    shapes[f"ffn_down{suffix}.weight"] = (*stack, model.width, model.hidden)
    if model.experts:
        shapes["ffn_gate_inp.weight"] = (model.experts, model.width)
    if model.architecture == "gpt-oss":
        shapes |= {name.replace("weight", "bias"): shape[:-1] for name, shape in shapes.items() if len(shape) > 1}
    norms = {"gemma3": "ffn post_attention post_ffw", "qwen35": "post_attention", "gpt-oss": "post_attention"}
    return shapes | {
        f"{name}_norm.weight": (model.width,) for name in ["attn", *norms.get(model.architecture, "ffn").split()]
    }


def type_of(model: Model, name: str, shape: Shape, layer: int) -> Type:
    """What llama-quantize chooses for Q4_K_M, or for gpt-oss MXFP4_MOE."""
    if len(shape) == 1 or name.endswith(("bias", "ffn_gate_inp.weight", "ssm_conv1d.weight")):
        return Type.F32
    if model.architecture == "gpt-oss":
        return Type.MXFP4 if "_exps" in name else Type.Q8_0
    if name == ("output.weight" if model.experts else "token_embd.weight"):
        return Type.Q6_K
    eighth = model.layers // 8
    has_more_bits = not eighth <= layer < 7 * model.layers // 8 or (layer - eighth) % 3 == 2
    return Type.Q6_K if has_more_bits and name.startswith(("attn_v", "attn_qkv", "ffn_down")) else Type.Q4_K


def types_in(log: Path) -> dict[str, Type]:
    """llama-quantize prints a line for each tensor, which ends with its new type."""
    if "quant size" not in (text := log.read_text()):
        raise SystemExit(f"{log} is not what `llama-quantize --dry-run` prints")
    return {name: Type[kind.upper()] for name, kind in re.findall(r"\] +(\S+\.weight) +- \[.*-> .*\((\w+)\)", text)}


@functools.cache
def usual_blocks(kind: Type) -> np.ndarray:
    """Random bytes, of which those blocks are kept whose weights are as large as a model's."""
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(0, 256, (2**22 // weights, size), np.uint8)
    with np.errstate(all="ignore"):
        sizes = np.sqrt(np.square(gguf.quants.dequantize(blocks, kind)).mean(axis=1))
    kept: np.ndarray = blocks[(sizes > 0.005) & (sizes < 0.04)]
    return kept


def drawn(shape: Shape, kind: Type) -> np.ndarray:
    """In any format. The weights may have a mean, which sends all tokens to the same experts."""
    pool, count = usual_blocks(kind), np.prod(shape) // gguf.GGML_QUANT_SIZES[kind][0]
    return np.resize(pool, (count, pool.shape[1])).reshape(*shape[:-1], -1)


@functools.cache
def values(name: str, shape: Shape, kind: Type) -> np.ndarray:
    """Weights have a mean of zero and the tokens stand out from them, so that tokens spread over the experts."""
    random, deviation = np.random.default_rng(list(name.encode())), 1 if name == "token_embd.weight" else 0.02
    if name.endswith("norm.weight"):
        return np.ones(shape, np.float32)
    if name == "ssm_a":
        return np.full(shape, -0.1, np.float32)  # The logarithm of a decay.
    if kind == Type.F32:
        return deviation * random.standard_normal(shape, np.float32)

    def halves(*factors: float) -> list[int]:
        return list((deviation * np.array(factors)).astype(np.float16).tobytes())

    # Where a block's scales start, and their bytes. All else is random.
    start, scales = {
        Type.Q4_K: (0, halves(1 / 37, 7.5 / 37) + [8] * 8 + [0x88] * 4),
        Type.Q6_K: (208, halves(1 / 1370)),
        Type.Q8_0: (0, halves(1 / 74)),
        Type.MXFP4: (0, [120]),
    }[kind]
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (*shape[:-1], shape[-1] // weights, size), np.uint8)
    blocks[..., start : start + len(scales)] = scales
    return blocks.reshape(*shape[:-1], -1)


def write(model: Model, path: str, types: dict[str, Type]) -> None:
    writer = gguf.GGUFWriter(path, model.architecture)
    keys = model.more | {
        "block_count": model.layers,
        "context_length": 40960,
        "vocab_size": model.vocabulary,
        "embedding_length": model.width,
        "feed_forward_length": model.hidden,
        "attention.head_count": model.heads,
        "attention.head_count_kv": model.kv_heads,
        "attention.key_length": model.head,
        "attention.value_length": model.head,
    }
    if model.experts:
        keys |= {"expert_count": model.experts, "expert_feed_forward_length": model.hidden}
    for key, value in keys.items():
        (writer.add_array if isinstance(value, list) else writer.add_uint32)(f"{model.architecture}.{key}", value)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1e4)
    writer.add_file_type(gguf.LlamaFileType["MOSTLY_MXFP4_MOE" if model.architecture == "gpt-oss" else "MOSTLY_Q4_K_M"])
    # Servers need a text for each token. Each letter is one, and a tokenizer of this kind must have a merge.
    words = [*string.ascii_letters, "00", "0"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(words + [f"<{token}>" for token in range(len(words), model.vocabulary)])
    writer.add_token_types([gguf.TokenType.NORMAL] * model.vocabulary)
    writer.add_token_merges(["0 0"])
    writer.add_eos_token_id(model.vocabulary - 1)

    def add(prefix: str, shapes: dict[str, Shape], layer: int = 0) -> None:
        for name, shape in shapes.items():
            kind = types.get(prefix + name, type_of(model, name, shape, layer))
            data = drawn(shape, kind) if prefix + name in types else values(name, shape, kind)
            writer.add_tensor(prefix + name, data, raw_dtype=kind)

    table = (model.vocabulary, model.width)
    add("", {"token_embd.weight": table, "output_norm.weight": (model.width,)})
    add("", {"output.weight": table} if model.experts else {})
    for layer in range(model.layers):
        add(f"blk.{layer}.", layer_shapes(model, layer), layer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("output")
    parser.add_argument(
        "--layers",
        type=int,
        help="keep so many, and as large a part of the vocabulary. "
        "A prompt skips the last layer's feed-forward products, so a very few make products look cheaper",
    )
    parser.add_argument(
        "--types",
        type=Path,
        help="take the types from this output of `llama-quantize --dry-run`, if the gguf package can decode them",
    )
    arguments = parser.parse_args()
    model, layers = MODELS[arguments.model], arguments.layers
    if layers not in (None, model.layers):
        if not 0 < layers < model.layers or layers % model.period != 0:
            parser.error(f"--layers must be a multiple of {model.period}, from {model.period} to {model.layers}")
        model = replace(model, layers=layers, vocabulary=model.vocabulary * layers // model.layers // 64 * 64)
    write(model, arguments.output, types_in(arguments.types) if arguments.types else {})


if __name__ == "__main__":
    main()
