"""A captioner's fast form, for fixed weights."""

import copy
import logging
from itertools import chain

import torch

from caption.models import onednn
from caption.models.interface import Captioner
from caption.models.linear import FrozenLinear, Int8Linear, Linear
from multiview_core.errors import InputError

log = logging.getLogger(__name__)


def freeze(network: Captioner, dtype: torch.dtype) -> Captioner:
    """A copy for inference under `autocast(device, dtype)`. It can be neither moved nor saved.

    Each module may first adapt itself in a method `fuse`. Then each `Linear` is replaced.
    """
    if dtype == torch.int8 and not network.embedding.weight.is_cpu:
        raise InputError("--precision int8 is for a CPU. Add --device cpu, or leave it out.")
    if dtype == torch.int8 and not onednn.offers(dtype):
        log.warning("This torch has no int8 product for this CPU, so the captioner runs in fp32.")
        dtype = torch.float32
    shared = {id(tensor): tensor for tensor in chain(network.parameters(), network.buffers())}
    frozen = copy.deepcopy(network, shared).eval()
    with torch.no_grad():
        for module in list(frozen.modules()):
            if fuse := getattr(module, "fuse", None):
                fuse()
            for name, layer in list(module.named_children()):
                if isinstance(layer, Linear):
                    fast = Int8Linear(layer) if dtype == torch.int8 else FrozenLinear(layer, dtype)
                    setattr(module, name, fast)
    return frozen
