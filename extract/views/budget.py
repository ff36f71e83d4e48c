"""A bound on the network that a recipe may ask for: not much more than its weights can fill."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from multiview_core.errors import InputError
from multiview_core.weights.search import WeightsFile

MAX_TENSORS = 20_000
SPARE_VALUES = 1 << 28


@contextmanager
def within_budget(view: str, weights: WeightsFile) -> Iterator[None]:
    """Refuse a network built in this block at its first parameter beyond the budget.

    That parameter has not been filled yet, so a huge one costs no memory.
    """
    tensors = values = 0
    builder = threading.get_ident()

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal tensors, values
        if threading.get_ident() != builder:  # torch calls the hook for every thread's modules
            return
        tensors, values = tensors + 1, values + parameter.numel()
        # A value takes two bytes or more in a file, and loading may register it a second time.
        if tensors > MAX_TENSORS or values > 2 * weights.size + SPARE_VALUES:
            raise InputError(
                f"{weights.path} does not hold the tensors of {view}, whose settings describe a "
                f"far larger network. Pass the right file as --weights {view}=PATH."
            )

    with register_module_parameter_registration_hook(count):
        yield
