"""conda-forge's llama.cpp, unmodified, on SmolLM2-135M-Instruct."""

import http.client
import json
import re
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from derived_models import write_adapter, write_mixture

TEXT = "/usr/share/common-licenses/GPL-3"
SHORT_BENCH = ("-p", 8, "-n", 2, "-r", 1, "--no-warmup")


@pytest.fixture
def perplexities(run, tools, tftune_run):
    """Without and with the plug-in, and its line."""

    def perplexities(*arguments, chunks=2):
        command = (tools / "llama-perplexity", "-f", TEXT, "-c", 128, "--chunks", chunks, "--no-warmup", *arguments)
        runs = [run(*command), run(*tftune_run, *command)]
        return *(float(re.search(r"PPL = (\S+)", done.stdout + done.stderr)[1]) for done in runs), runs[1].said

    return perplexities


def test_perplexity_stays_also_with_an_adapter(perplexities, hosts, model, tmp_path):
    plain, served, said = perplexities("-m", model)
    assert said[0].startswith("took 211 tensors (99 MiB of q4_k, q5_0, q6_k, q8_0) from ggml 0.12.0: 100% of the")
    assert said[1:] == ["serving attention"]
    assert served == pytest.approx(plain, rel=0.02)

    write_adapter(hosts / "f16.gguf", tmp_path / "adapter.gguf")
    adapted, served, said = perplexities("-m", model, "--lora", tmp_path / "adapter.gguf")
    assert adapted > 1.1 * plain
    assert said[0].startswith("took 211 ")
    assert served == pytest.approx(adapted, rel=0.02)


def test_a_mixture_of_experts_agrees(perplexities, run, hosts, tools, tmp_path):
    write_mixture(hosts / "f16.gguf", tmp_path / "f16.gguf")
    run(tools / "llama-quantize", tmp_path / "f16.gguf", tmp_path / "mixture.gguf", "Q8_0")
    # Rounding sends a few tokens to other experts, so it takes more of them for the perplexity to settle.
    plain, served, said = perplexities("-m", tmp_path / "mixture.gguf", chunks=8)
    assert said[0].startswith("took 211 ")
    assert plain < 100
    assert served == pytest.approx(plain, rel=0.02)


@pytest.mark.parametrize("file_type", ["Q5_K_M", "Q3_K_M", "Q4_1"])
def test_a_file_of_mixed_formats_is_served_whole(perplexities, run, hosts, tools, tmp_path, file_type):
    run(tools / "llama-quantize", hosts / "f16.gguf", tmp_path / "mixed.gguf", file_type)
    plain, served, said = perplexities("-m", tmp_path / "mixed.gguf")
    assert said[0].startswith("took 211 ") and "100% of the matrices' bytes" in said[0]
    assert served == pytest.approx(plain, rel=0.02)


def test_prompts_do_not_go_to_blas(run, tools, hosts, build):
    command = (tools / "llama-bench", "-m", hosts / "f16.gguf", "-p", 64, "-n", 0, "-r", 1, "--no-warmup", "-fa", 1)
    said = run(build / "tftune", "run", "--explain", "--", *command, TFTUNE_GGML_FORMATS="all").said
    assert any(re.match(r"prompts .* in 1 graph,", line) for line in said)
    assert any("tftune  MUL_MAT f16 weights" in line for line in said)


def test_models_load_and_unload_in_one_process(run, tools, hosts, model, tftune_run):
    said = run(*tftune_run, tools / "llama-bench", "-m", f"{model},{hosts / 'f16.gguf'},{model}", *SHORT_BENCH).said
    assert re.findall(r"MiB of (\w+)", "".join(said)) == ["q4_k", "f16", "q4_k"]


def test_strict_mode_ends_a_run_that_is_not_served_as_asked(run, tools, model, build, tmp_path):
    command = (build / "tftune", "run", "--strict", "--", tools / "llama-bench", "-m", model, *SHORT_BENCH)
    run(*command)
    assert run(*command, code=4, TFTUNE_GGML_FORMATS="q2_k").said[-1].endswith("the plug-in took no weights")
    assert "ulimit -v" in run("prlimit", f"--as={1 << 50}", *command, code=4).said[-1]
    profile = tmp_path / "profile.json"
    tune = (build / "tftune", "tune", "--budget", "2s", "--under-load", "-o", profile)
    run(*tune, "--op", "adam", "--shape", "n=64")
    assert "no entry for 211 of the 211 tensors" in run(*command, code=4, TFTUNE_PROFILE=profile).said[-1]
    as_a_unit = {"LD_PRELOAD": build / "libtftune-ggml.so", "TFTUNE_STRICT": 1}
    assert "absent" in run(*command[4:], code=4, TFTUNE_PROFILE="absent", **as_a_unit).said[-1]


def test_with_repacking_off_all_is_served_in_place_on_a_q8_0_cache(perplexities, model):
    plain, served, said = perplexities("-m", model, "--no-repack", "-fa", "on", "-ctk", "q8_0", "-ctv", "q8_0")
    assert said[0].endswith("100% of the matrices' bytes, 211 in place and 0 packed, with default configs")
    assert said[1:] == ["serving attention"]
    assert served == pytest.approx(plain, rel=0.02)


def test_a_process_that_loads_no_model_says_nothing(run, tools, tftune_run):
    assert run(*tftune_run, tools / "llama-server", "--list-devices").said == []


def post(address, path, body):
    connection = http.client.HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.connect(str(address))
        connection.request("POST", path, json.dumps(body))
        return json.load(connection.getresponse())


@pytest.fixture
def serving(tools, tmp_path):
    """Runs llama-server from its first answer to the end of the block. The process gains `ask` and `log`."""

    @contextmanager
    def serving(start, *arguments):
        address, log = tmp_path / "s.sock", tmp_path / "log"
        address.unlink(missing_ok=True)

        def ask(country):
            request = {"prompt": f"The capital of {country} is", "n_predict": 8, "temperature": 0}
            return post(address, "/completion", request).get("content", "")

        command = map(str, [*start, tools / "llama-server", "--host", address, "-c", 1024, *arguments])
        with log.open("w") as output, subprocess.Popen(list(command), stdout=output, stderr=output) as server:
            try:
                deadline = time.monotonic() + 120
                while not (address.exists() and ask("Spain")):
                    assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                    time.sleep(0.1)
                server.ask, server.log = ask, log
                yield server
            finally:
                server.send_signal(signal.SIGTERM)

    return serving


@pytest.mark.parametrize("cache", [(), ("--kv-unified", "-ctk", "q8_0", "-ctv", "q8_0")])
def test_the_server_answers_parallel_requests_and_stops_on_a_signal(serving, model, tftune_run, cache):
    # The logit of each leads by over 1.3. Rounding moves that by up to 0.6, also between llama.cpp's own settings.
    capitals = {"France": "Paris", "Japan": "Tokyo", "Spain": "Madrid", "China": "Beijing"}
    with serving(tftune_run, "-m", model, "-np", 4, *cache) as server, ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(server.ask, capitals))
    assert server.returncode == 0
    assert all(capital in answer for capital, answer in zip(capitals.values(), answers, strict=True)), answers
    assert re.findall(r"tftune: (\w+ \w+)", server.log.read_text()) == ["took 211", "serving attention"]


@pytest.mark.parametrize(("variables", "flags"), [(("LLAMA_ARG_MLOCK=1",), ()), ((), ("--mlock", "--no-mmap"))])
def test_as_much_memory_is_used_and_locked_as_without_it(serving, hosts, tftune_run, variables, flags):
    def memory(*start):
        with serving(
            ("env", "TFTUNE_GGML_FORMATS=f16", *variables, *start), "-m", hosts / "f16.gguf", *flags
        ) as server:
            status = Path(f"/proc/{server.pid}/status").read_text()
        if "failed to mlock" in server.log.read_text():
            pytest.skip("needs the right to lock 300 MiB")
        assert ("211 in place" in server.log.read_text()) == bool(start)
        return [int(re.search(rf"{name}:\s*(\d+)", status)[1]) for name in ("VmHWM", "VmLck")]

    (peak, locked), (our_peak, our_locked) = memory(), memory(*tftune_run)
    assert our_peak < 1.1 * peak
    assert our_locked == pytest.approx(locked, rel=0.05)
