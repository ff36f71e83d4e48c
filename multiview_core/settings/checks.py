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


def at_most(settings: object, limit: int, *names: str) -> None:
    for name in names:
        if (value := getattr(settings, name)) is not None and value > limit:
            raise InputError(f"The setting {name} is {value:,}, above the limit of {limit:,}.")


def fraction(settings: object, *names: str) -> None:
    for name in names:
        if not 0 <= (value := getattr(settings, name)) < 1:
            raise InputError(f"The setting {name} must be from 0 to below 1, not {value}.")
