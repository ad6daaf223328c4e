"""Quantises an F16 model to each format, and compares llama-perplexity without and with the plug-in."""

import argparse
import os
import re
import subprocess
import tempfile
from pathlib import Path

FORMATS = "F16 BF16 Q8_0 Q6_K Q5_K Q5_0 Q4_K Q4_K_M Q4_0 IQ4_XS MXFP4 Q2_0 TQ2_0 Q1_0"


def output_of(*command: str | Path) -> str:
    environment = os.environ | {"TFTUNE_GGML_FORMATS": "all"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", check=True)
    return done.stdout + done.stderr


def found(pattern: str, output: str) -> str:
    return str(re.findall(pattern, output)[-1])


def quantise(tools: Path, model: str, target: Path, name: str) -> None:
    # llama-quantize has MXFP4 only as a type for single tensors, and Q4_K_M is a mixture of formats.
    flags = {"MXFP4": ["--tensor-type", "blk=mxfp4"], "Q4_K_M": []}.get(name, ["--pure"])
    output_of(tools / "llama-quantize", *flags, model, target, "Q8_0" if name == "MXFP4" else name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--tools", type=Path, required=True, help="the folder with llama.cpp's programs")
    parser.add_argument("--text", required=True)
    parser.add_argument("--chunks", default="8", help="of 512 tokens")
    parser.add_argument("--micro-batch", default="512", help="1 takes the kernels of generation")
    parser.add_argument("--formats", nargs="+", default=FORMATS.split())
    parser.add_argument("--tftune", default="build/tftune")
    options = parser.parse_args()
    print("| Weights | Perplexity | With tftune | KL divergence | With tftune | Formats taken |")
    with tempfile.TemporaryDirectory() as folder:
        perplexity = [options.tools / "llama-perplexity", "-f", options.text, "-c", "512", "-b", "512"]
        perplexity += ["--chunks", options.chunks, "--kl-divergence-base", Path(folder, "logits")]
        output_of(*perplexity, "-m", options.model)
        quantised = Path(folder, "model.gguf")
        for name in options.formats:
            try:
                quantise(options.tools, options.model, quantised, name)
            except subprocess.CalledProcessError as error:
                print(f"| {name} | skipped:", *error.stderr.splitlines()[-2:], "|", flush=True)
                continue
            command = [*perplexity, "--kl-divergence", "-m", quantised, "-ub", options.micro_batch]
            outputs = [output_of(*command), output_of(options.tftune, "run", "--", *command)]
            plain, served = (float(found(r"Mean PPL\(Q\) +: +(\S+)", output)) for output in outputs)
            theirs, ours = (float(found(r"Mean +KLD: +(\S+)", output)) for output in outputs)
            taken = found(r"tftune: took .* MiB of (.*)\) from", outputs[1])
            print(
                f"| {name} | {plain:.4g} | {served / plain - 1:+.2%} | {theirs:.3g} | {ours:.3g} | {taken} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
