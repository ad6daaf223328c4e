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
