"""Adam on FSDP2's parameters, in two processes. Run as a program, this file is those processes."""

import copy
import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_optimizer_state_dict, set_optimizer_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

import tftune


def test_two_processes_step_as_one_does(python, tmp_path):
    assert python(__file__, tmp_path / "store", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1") == "agreed\n"


def train_with_fsdp(mesh, dtype, **options):
    """The shards are uneven, and the last layer leaves one process an empty one."""
    torch.manual_seed(0)
    whole = torch.nn.Sequential(torch.nn.Linear(6, 5), torch.nn.Linear(5, 1)).to(dtype)
    model = fully_shard(copy.deepcopy(whole), mesh=mesh, offload_policy=CPUOffloadPolicy(pin_memory=False))
    reference = tftune.torch.AdamW(whole.parameters(), 0.1, **options)
    optimizer = tftune.torch.AdamW(model.parameters(), 0.1, **options)
    for step in range(4):
        model(torch.randn(3, 6).to(dtype)).square().sum().backward()
        for plain, sharded in zip(whole.parameters(), model.parameters(), strict=True):
            plain.grad = sharded.grad.full_tensor()
        for one in (reference, optimizer):
            one.step()
            one.zero_grad()
        assert_close(optimizer.grad_norm, reference.grad_norm, atol=0, rtol=1e-5)
        how = StateDictOptions(full_state_dict=step % 2 == 1)
        state = get_optimizer_state_dict(model, optimizer, options=how)
        optimizer = tftune.torch.AdamW(model.parameters(), **options)
        set_optimizer_state_dict(model, optimizer, state, options=how)
    assert_close([one.full_tensor() for one in model.parameters()], [*whole.parameters()])
    assert_close(
        [{name: one.full_tensor() for name, one in own.items() if name != "step"} for own in optimizer.state.values()],
        [{name: one for name, one in own.items() if name != "step"} for own in reference.state.values()],
    )


def clip_mixed_placements(mesh):
    plain = [torch.randn(4, 6) for _ in range(3)]
    ours = [distribute_tensor(plain[0].clone(), mesh, [Replicate()]), distribute_tensor(plain[1], mesh, [Shard(1)])]
    ours.append(plain[2].clone())
    for one in plain:
        one.grad = torch.randn(4, 6)
    ours[0].grad = DTensor.from_local(plain[0].grad / 2, mesh, [Partial()])
    ours[1].grad, ours[2].grad = distribute_tensor(plain[1].grad, mesh, [Shard(0)]), plain[2].grad
    optimizer = tftune.torch.Adam(ours, 0.1, eps=0.1, max_grad_norm=1)
    optimizer.step()
    assert_close(optimizer.grad_norm, torch.nn.utils.clip_grad_norm_(plain, 1).item(), atol=0, rtol=1e-5)
    torch.optim.Adam(plain, 0.1, eps=0.1).step()
    assert_close([ours[0].full_tensor(), ours[1].full_tensor(), ours[2]], plain)


if __name__ == "__main__":
    import tftune.torch

    child = os.fork()
    dist.init_process_group("gloo", store=dist.FileStore(sys.argv[1], 2), rank=int(child == 0), world_size=2)
    both = init_device_mesh("cpu", (2,))
    train_with_fsdp(both, torch.float32)
    train_with_fsdp(both, torch.bfloat16, amsgrad=True, max_grad_norm=0.5)
    clip_mixed_placements(both)
    dist.destroy_process_group()
    if child and os.waitpid(child, 0)[1] == 0:
        print("agreed")
