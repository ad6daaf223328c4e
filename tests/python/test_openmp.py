import pytest


@pytest.mark.parametrize("modules", ["torch, tftune", "tftune, torch"])
def test_pytorch_and_tftune_share_one_runtime_and_its_threads(python, modules):
    code = f"""import os, {modules}
x = torch.ones(1024, 1024)
(x + x).sum()
threads = set(os.listdir("/proc/self/task"))
assert tftune.Context(threads=torch.get_num_threads()).gemm(x, x)[0, 0] == 1024
print(len(set(os.listdir("/proc/self/task")) - threads))
print(len({{line.split()[-1] for line in open("/proc/self/maps") if "/libgomp" in line}}))"""
    assert python("-c", code).split() == ["0", "1"]


def test_accelerate_starts_no_thread_that_the_program_would_not(python, tmp_path):
    code = f"""import os, time, torch, tftune.torch
def started_by(model):
    before = set(os.listdir("/proc/self/task"))
    report, deadline = tftune.torch.accelerate(model), time.monotonic() + 20
    while (new := set(os.listdir("/proc/self/task")) - before) and time.monotonic() < deadline:
        time.sleep(0.01)  # A thread is listed for a moment after it has ended.
    print(len(new), report.moved_bytes, report.packed_bytes > 0)
torch.set_num_threads(1)
started_by(torch.nn.Linear(1024, 1024))
mapped = torch.nn.Linear(240, 240)  # PyTorch would copy it on two threads. Packing it takes one.
torch.save(mapped.state_dict(), "{tmp_path}/weights")
mapped.load_state_dict(torch.load("{tmp_path}/weights", mmap=True), assign=True)
mapped.bias = None
torch.set_num_threads(2)
started_by(mapped)"""
    assert python("-c", code).splitlines() == ["0 0 True", "0 230400 True"]
