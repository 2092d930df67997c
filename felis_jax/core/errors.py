"""The error for input that its sender can correct."""

__all__ = ["InputError", "require"]


class InputError(ValueError):
    """Bad input. The message is one line that names the cause; commands print it as it is."""


def require(condition: object, message: str) -> None:
    """Raise `InputError(message)` unless `condition` holds."""
    if not condition:
        raise InputError(message)
