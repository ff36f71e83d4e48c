"""The checks that settings run on themselves when they are built."""

import math

from multiview_core.errors import InputError


def at_least(settings: object, minimum: float, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        if value is not None and not minimum <= value < math.inf:
            raise InputError(
                f"The setting {name} must be finite and at least {minimum}, not {value}."
            )


def fraction(settings: object, *names: str) -> None:
    for name in names:
        if not 0 <= (value := getattr(settings, name)) < 1:
            raise InputError(f"The setting {name} must be from 0 to below 1, not {value}.")
