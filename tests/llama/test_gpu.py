"""llama.cpp with its Vulkan back end on lavapipe, which is so slow that the model has only two layers."""

import json
import re
import subprocess

import pytest
from derived_models import write_mixture

TEXT = "/usr/share/common-licenses/GPL-3"
# The output layer would take lavapipe longer than all the rest.
SMALL = ("-ot", "token_embd|^output.weight=CPU")
EXPERTS = ("-ot", "token_embd|^output.weight|_exps=CPU")


@pytest.fixture(scope="module")
def mixture(hosts, tools, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixture")
    write_mixture(hosts / "f16.gguf", folder / "f16.gguf", layers=2)
    # Q5_0 is among the formats that are packed on some CPUs, though never beside a GPU.
    subprocess.run([tools / "llama-quantize", "--pure", folder / "f16.gguf", folder / "q.gguf", "Q5_0"], check=True)
    return folder / "q.gguf"


@pytest.fixture(autouse=True)
def lavapipe(monkeypatch, run, tools, no_settings_of_the_user, tmp_path_factory):
    monkeypatch.setenv("GGML_VK_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("MESA_SHADER_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "shaders"))
    if "Vulkan0" not in run(tools / "llama-bench", "--list-devices").stdout:
        pytest.skip("needs lavapipe")


@pytest.mark.parametrize(
    ("flags", "tensors"),
    [
        (("--cpu-moe", *SMALL), 7),
        (("--no-mmap", *EXPERTS), 7),
        (("--no-host", *EXPERTS), 7),
        (("-ngl", 2, *SMALL), 8),
        (("--device", "none"), 15),
    ],
)
def test_what_stays_on_the_cpu_is_served_in_place(run, tools, mixture, tftune_run, tmp_path, flags, tensors):
    command = (tools / "llama-perplexity", "-m", mixture, "-f", TEXT, "-c", 16, "-b", 16, "--chunks", 2, "--no-warmup")
    logits = ("--kl-divergence-base", tmp_path / "logits")
    run(*command, *logits, *flags)
    done = run(*tftune_run, *command, *logits, "--kl-divergence", *flags, TFTUNE_GGML_FORMATS="all")
    assert re.match(rf"took {tensors} tensors .* bytes on the CPU, {tensors} in place and 0 packed", done.said[0])
    # The table's last row has the mean KL divergence in its third column.
    assert 0 < float(re.findall(r"(\S+) ±", re.search(r"^ +2 .*", done.stdout, re.MULTILINE)[0])[2]) < 0.02


def test_large_batches_still_go_to_the_gpu(run, tools, mixture, build):
    command = (tools / "llama-bench", "-m", mixture, *EXPERTS, "-p", "3,4", "-n", 0, "-r", 1, "--no-warmup")

    def graphs(rows):
        said = run(build / "tftune", "run", "--explain", "--", *command, GGML_OP_OFFLOAD_MIN_BATCH=rows).said
        return int(re.search(r"2 to 31 tokens.* in (\d+) graph", "\n".join(said))[1])

    # The last layer's experts get only the last token.
    assert (graphs(32), graphs(4)) == (2, 1)


def test_a_model_on_the_gpu_is_untouched(run, tools, mixture, build):
    command = (tools / "llama-bench", "-m", mixture, "-p", 0, "-n", 1, "-r", 1, "--no-warmup")
    said = run(build / "tftune", "run", "--strict", "--explain", "--", *command).said
    assert said[0] == "took no weights from ggml 0.12.0: the model's matrices are on the GPU"
    assert not any(re.search(r"\d  tftune ", line) for line in said)


def test_the_proof_reads_a_real_llama_bench(run, tools, mixture, build):
    command = (build / "tftune", "bench", "--model", mixture, "--with", tools / "llama-bench", "--json", "--")
    rates = json.loads(run(*command, *EXPERTS, "-p", 2, "-n", 1, "-r", 1).stdout)["tokens_per_second"]
    assert rates["setup"].startswith("on Vulkan0 (llvmpipe") and "--override-tensor" in rates["setup"]
    assert rates["plugin"].startswith("took 7 tensors")
    assert rates["gpu_bytes"]["without"] > 1 << 20
    assert min(rates[test][side]["estimate"] for test in ("prompt", "generation") for side in ("without", "with")) > 0
