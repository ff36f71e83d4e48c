"""Handing arrays to a device."""

import torch


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """From pinned memory, a copy to a GPU does not wait for the work that is queued there."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
