"""Running a captioner in mixed precision."""

import torch


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """int8 is a matter of a frozen network's layers, which need no help."""
    if dtype in (torch.float32, torch.int8):
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, dtype)
