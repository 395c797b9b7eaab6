"""An operator with no ONNX form."""

import torch


@torch.library.custom_op("passmgr_tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)
