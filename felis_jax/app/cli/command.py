"""What every command does around its work."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from felis_jax.core.errors import InputError

__all__ = ["Parser", "cache_compilations", "positive", "run_command", "say"]


class Parser(argparse.ArgumentParser):
    """Reports a wrong argument in one line, like any other bad input."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see --help)")


def positive(text: str) -> int:
    """An argument that counts something."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a positive whole number, got {text!r}")
    return int(text)


def say(*sentences: str) -> None:
    """Tell the user, apart from the command's result."""
    for sentence in sentences:
        print(sentence, file=sys.stderr)


def cache_compilations() -> None:
    """Keep compiled programs between runs, unless the user has chosen a place for them."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        jax.config.update("jax_compilation_cache_dir", str(cache / "felis-jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)


def run_command(main: Callable[[], None]) -> None:
    """Call `main`; bad input ends it with one line and status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that it cannot encode must not end a run
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.filterwarnings("ignore", module="PIL")  # of odd metadata, in images that it reads well
    try:
        main()
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has had enough; Python would try again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("\ninterrupted; what was saved is kept", file=sys.stderr)
        sys.exit(130)
