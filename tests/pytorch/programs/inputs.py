"""One launch for each kind of argument."""

import json

import torch
from support import pytorch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

standin = pytorch.operators()
secret = torch.full((2, 3), 31337.0)

standin.anything("scalars", secret, [], 2**40, 2.0, True, [1, -2], [0.5, 2.0], torch.device("cpu"))
standin.anything("long_lists", None, [secret] * 100, sizes=list(range(1000)))
standin.anything("long_shapes", None, [torch.ones([1] * 40)] * 40)
standin.anything("undefined", None, [None, secret])
standin.anything("high_rank", torch.ones(1, 2, 1, 2, 1, 2, 3, dtype=torch.bfloat16), [])
standin.anything("one_element", torch.tensor(31337), [])
standin.anything("sparse", secret.to_sparse(), [])
standin.anything("sparse_rows", secret.to_sparse_csr(), [])
standin.anything("nested", torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]), [])
standin.keywords(
    "keywords",
    {"kernel_hash": 'a"b', "num_warps": 4, "alpha": 1.0, "fused": False, "grid": [8, 1, 1]}
    | {"stream": "0x10", "correlation": 5, "tensor": secret, "nothing": None},
)
standin.keywords("flags", {"mask": [True, False]})
standin.keywords("stream_as_digits", {"stream": "7"})
standin.keywords("stream_as_word", {"stream": "default"})

# These reach the observer, though no kernel.
torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(4, 3)], layout=torch.jagged).sin()
with FakeTensorMode(shape_env=ShapeEnv()) as mode:
    mode.from_tensor(secret, static_shapes=False).sin()

print(json.dumps({"layout_faults": standin.layout_faults()}))
