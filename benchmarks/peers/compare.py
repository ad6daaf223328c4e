"""Compares tftune's tuned CPU kernels with other libraries. scripts/compare-peers installs those and runs this."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import suites
from arena import Arena, Peer
from sides import Side

SUITES = ("adam", "gemm", "matmul", "mixture", "permute", "indexing")
FORMATS = "q4_k,q6_k,q8_0,bf16,f16,q5_k,q5_0,q4_0,iq4_xs,mxfp4,q2_0,tq2_0,q1_0"
# ik_llama.cpp lacks the first two. With AVX2, its results for random blocks of the third fail the check.
WITHOUT_IK_LLAMA = ("q2_0", "tq2_0", "iq4_xs")

# Holds every library to AVX2 on a CPU that has more. ggml is built for it instead.
AVX2_ONLY = {
    "TFTUNE_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "BLIS_ARCH_TYPE": "haswell",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="compare-peers", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; default: all")
    parser.add_argument("--build", type=Path, required=True, help="the folder that holds tftune and tftune-peer")
    parser.add_argument("--peers", type=Path, required=True, help="the folder that scripts/install-peers filled")
    parser.add_argument("--mkl", type=Path, help="another library that exports MKL's sgemm, such as libtorch_cpu.so")
    parser.add_argument("--ik-llama", type=Path, help="ik_llama.cpp's libggml.so, as a second peer for matmul")
    parser.add_argument("--formats", default=FORMATS, help="for matmul and mixture; default: all")
    parser.add_argument("--rows", default="1,8,64,512", help="for matmul and mixture; default: 1,8,64,512")
    parser.add_argument("--avx2", action="store_true", help="hold every library to AVX2")
    parser.add_argument("--threads", type=int, help="default: one for each usable core")
    parser.add_argument("--tune-seconds", type=float, default=2, help="for each problem; default: 2")
    parser.add_argument("--allocations", type=int, default=2, help="blocks of nine rounds; default: 2")
    parser.add_argument("--batch", type=int, default=32, help="of permute's images; default: 32")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite {', '.join(sorted(unknown))}")
    return arguments


def run_suite(suite: str, arena: Arena, arguments: argparse.Namespace, has_avx512: bool) -> None:
    with ExitStack() as stack:

        def peer(name: str, command: list[str], variants: list[str], **environment: str) -> Peer:
            side = Side(name, command, environment)
            stack.callback(side.end)
            return Peer(side, variants)

        def native(kind: str, library: Path) -> list[str]:
            return [str(arguments.build / "tftune-peer"), kind, str(library)]

        libraries = arguments.peers / "libraries/lib"

        def onednn(variants: list[str]) -> Peer:
            its_own_runtime = str(libraries / "libstdc++.so.6")
            return peer("oneDNN", native("onednn", libraries / "libdnnl.so.3"), variants, LD_PRELOAD=its_own_runtime)

        def ggml() -> Peer:
            build = "ggml-avx2" if arguments.avx2 else "ggml-native"
            return peer("ggml", native("ggml", arguments.peers / build / "libggml-cpu.so"), ["repack", "plain"])

        def torch(variants: list[str]) -> Peer:
            command = [sys.executable, str(Path(__file__).with_name(f"torch_{suite}.py"))]
            # Unbound, its threads wake on one core after each stop. The C++ workers move theirs apart themselves.
            # It gets huge pages, as the other sides have.
            return peer("PyTorch", command, variants, OMP_PROC_BIND="true", THP_MEM_ALLOC_ENABLE="1")

        if suite == "adam":
            suites.adam(arena, torch(["fused"]))
        elif suite == "indexing":
            suites.indexing(
                arena, {"gather": torch(["index_select", "gather"]), "scatter": torch(["index_add_", "scatter_add_"])}
            )
        elif suite in ("matmul", "mixture"):
            peers = [ggml()]
            if arguments.ik_llama:
                peers.append(peer("ik", native("ggml", arguments.ik_llama), ["repack", "plain"]))
            by_format = {
                name: peers[:1] if name in WITHOUT_IK_LLAMA else peers for name in arguments.formats.split(",")
            }
            if suite == "matmul" and "bf16" in by_format and has_avx512:
                by_format["bf16, bf16"] = [onednn(["packed"])]
            suites.matmul(arena, by_format, [int(m) for m in arguments.rows.split(",")], suite == "mixture")
        elif suite == "permute":
            suites.permute(arena, [torch(["copy"]), onednn(["reorder"])], arguments.batch)
        else:
            unpacked = ["plain", "transposed"]
            blis = native("blas", libraries / "libblis.so.4")
            peers = [
                peer(
                    "MKL",
                    native("blas", arguments.mkl or libraries / "libmkl_rt.so"),
                    ["packed", *unpacked],
                    MKL_THREADING_LAYER="GNU",
                ),
                onednn(["packed", *unpacked]),
                peer("OpenBLAS", native("blas", libraries / "libopenblas.so.0"), unpacked),
                peer("BLIS", blis, unpacked),
            ]
            if has_avx512:
                # Left to itself, BLIS runs AVX2 or generic kernels on AVX-512 CPUs that it does not know.
                peers.append(peer("BLIS-512", blis, unpacked, BLIS_ARCH_TYPE="skx"))
            suites.gemm(arena, peers)


def main() -> None:
    arguments = parse_arguments()
    for inherited in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "TFTUNE_ISA"):
        os.environ.pop(inherited, None)
    os.environ.update(AVX2_ONLY if arguments.avx2 else {})
    tftune = arguments.build / "tftune"
    cpu = json.loads(subprocess.run([tftune, "detect", "--json"], capture_output=True, check=True).stdout)["cpu"]
    threads = arguments.threads or min(cpu["usable_threads"], cpu["physical_cores"])
    os.environ.update({f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS", "BLIS")})
    print(f"{cpu['model']} ({cpu['microarchitecture']}), {cpu['kernel_isa']} kernels", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        arena = Arena(tftune, Path(folder) / "profile.json", threads, arguments.tune_seconds, arguments.allocations)
        try:
            for suite in arguments.suites or SUITES:
                run_suite(suite, arena, arguments, cpu["kernel_isa"] == "avx512")
        finally:
            arena.worker.end()


if __name__ == "__main__":
    main()
