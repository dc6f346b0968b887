"""One of the two processes of test_dtensor.py: sharded.py RANK STORE_FILE FEATURES_LIBRARY"""

import sys

import torch
import torch.distributed as dist

import opweld.torch

rank, store, library = int(sys.argv[1]), sys.argv[2], sys.argv[3]
ops = opweld.torch.register(library)

# Imported after the operators were registered, so the rules are added by the import itself.
from samples import assert_same, hc_pre_inputs, numbers  # noqa: E402
from torch.distributed.tensor import Replicate, Shard, distribute_tensor  # noqa: E402
from torch.distributed.tensor.debug import CommDebugMode  # noqa: E402

dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
mesh = dist.init_device_mesh("cpu", (2,))
WHOLE = Replicate()


def check(operator, inputs, placements, result, *, gathers=False, **attributes):
    spread = [
        None if x is None else distribute_tensor(x, mesh, [placement])
        for x, placement in zip(inputs, placements, strict=True)
    ]
    with CommDebugMode() as traffic:
        outputs = operator(*spread, **attributes)
    assert (traffic.get_total_counts() > 0) == gathers, traffic.get_comm_counts()
    expected = operator(*inputs, **attributes)
    if isinstance(expected, torch.Tensor):
        outputs, expected = [outputs], [expected]
    for output, whole in zip(outputs, expected, strict=True):
        assert output.placements == (result,) and output.shape == whole.shape
        assert_same(output.full_tensor(), whole)


torch.manual_seed(0)
x, w, bias = numbers(4, 5, 6), numbers(6, 2), numbers(2)
for tokens in (Shard(0), Shard(1), WHOLE):  # 5 does not divide evenly
    check(ops.project, [x, w, bias], [tokens, WHOLE, WHOLE], tokens)
    check(ops.project, [x, w, None], [tokens, WHOLE, None], tokens)
    check(ops.running_sum, [x], [tokens], tokens)
check(torch.ops.opweld.hc_pre, hc_pre_inputs(6), [Shard(0), *[WHOLE] * 3], Shard(0), hc_eps=0.1)

# What the definition does not call independent has to be gathered.
check(ops.running_sum, [numbers(6)], [Shard(0)], WHOLE, gathers=True)
check(ops.project, [x, w], [Shard(0), Shard(1)], Shard(0), gathers=True)
for steps in ([1], [2]):  # a list attribute decides the shape
    check(
        ops.pick, [numbers(4), torch.arange(4)], [WHOLE, Shard(0)], WHOLE, gathers=True, steps=steps
    )

dist.destroy_process_group()
print("checked")
