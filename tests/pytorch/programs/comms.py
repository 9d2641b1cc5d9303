"""The records that PyTorch's NCCL, RCCL and XCCL process groups make."""

import json

import torch
import torch.distributed as dist
from support import pytorch

standin = pytorch.operators()
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
small, large = torch.ones(6, dtype=torch.bfloat16), torch.ones(10, dtype=torch.bfloat16)
standin.collective("all_to_allv", small, large, [1, 2, 3, 0], [4, 3, 2, 1], 4, 41, False)
standin.collective("wait", small, small, [], [], 4, 41, False)
standin.collective("allreduce", small, small, list(range(512)), [], 512, 42, True)
standin.collective("send", small, small, [], [], 4, 43, False)
dist.barrier()


class InPython(dist.ProcessGroup):
    """It overrides nothing, so C++ finds that it has no backend."""


try:
    InPython(0, 1).allreduce([small])
except RuntimeError as fault:
    print(json.dumps({"python_group": "refused" if "backend" in str(fault) else repr(fault)}))
