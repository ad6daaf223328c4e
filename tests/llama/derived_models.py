"""Other kinds of GGUF, made from a dense model."""

import gguf
import numpy as np


def save(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_mixture(dense, path, experts=4, layers=None):
    """Each expert is the feed-forward layer with its hidden units in another order, and its output scaled. The model
    thus stays a language model, and a wrong route changes what it says. It may keep only its first `layers`."""
    random = np.random.default_rng(0)
    reader, writer = gguf.GGUFReader(dense), gguf.GGUFWriter(path, "llama")
    layers = layers or reader.fields["llama.block_count"].contents()
    writer.add_block_count(layers)
    for field in reader.fields.values():
        if not field.name.startswith("GGUF.") and field.name not in ("general.architecture", "llama.block_count"):
            writer.add_key_value(field.name, field.contents(), *field.types[:2])
    writer.add_expert_count(experts)
    writer.add_expert_used_count(2)
    hidden = reader.fields["llama.feed_forward_length"].contents()
    orders = [random.permutation(hidden) for _ in range(experts)]
    scales = np.linspace(0.7, 1.3, experts).tolist()
    for tensor in reader.tensors:
        data, name = tensor.data, tensor.name
        if name.startswith("blk.") and int(name.split(".")[1]) >= layers:
            continue
        if "ffn_down" in name:
            data = np.stack([data[:, order] * scale for order, scale in zip(orders, scales, strict=True)])
            router = random.standard_normal((experts, data.shape[1]), np.float32) / 8
            writer.add_tensor(name.replace("down", "gate_inp"), router)
        elif "ffn_up" in name or "ffn_gate" in name:
            data = np.stack([data[order] for order in orders])
        writer.add_tensor(
            name.replace(".weight", "_exps.weight") if data.ndim == 3 else name, np.ascontiguousarray(data)
        )
    save(writer)


def write_adapter(dense, path, rank=8):
    """A random LoRA adapter, strong enough to change the perplexity."""
    random = np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", rank)
    for tensor in gguf.GGUFReader(dense).tensors:
        if "attn_q" in tensor.name or "ffn_up" in tensor.name:
            n, k = tensor.data.shape
            writer.add_tensor(f"{tensor.name}.lora_a", random.standard_normal((rank, k), np.float32) / 8)
            writer.add_tensor(f"{tensor.name}.lora_b", random.standard_normal((n, rank), np.float32) / 8)
    save(writer)
