"""How reports name methods, data sets, settings and seeds, and in which order they show them."""

from collections.abc import Iterable, Sequence

from experiments.harness.own import is_own
from experiments.harness.settings import SOURCES, SYNTHETIC, Settings, split
from felis_jax.methods.registry import METHODS
from felis_jax.streams import SHIFTS

__all__ = [
    "caption",
    "dataset_order",
    "dataset_title",
    "method_order",
    "method_title",
    "seed_count",
    "source_title",
    "without_revision",
]

_SOURCE_TITLES = {"cifar10": "CIFAR-10", "cifar100": "CIFAR-100", SYNTHETIC: "Shapes"}


def without_revision(method: str) -> str:
    """The method behind a stored name such as `felis-plus@1`."""
    return method.partition("@")[0]


def method_title(method: str) -> str:
    """The registry's title; a user's method keeps the name that the flag gave it."""
    name, _, revision = method.partition("@")
    title = METHODS[name].title if name in METHODS else name
    return f"{title}, revision {revision}" if revision else title


def source_title(source: str) -> str:
    """The usual name of a source of images."""
    return _SOURCE_TITLES.get(source, source)


def dataset_title(dataset: str) -> str:
    """The paper's name for a data set. What is the user's own keeps its spelling."""
    source, shift = split(dataset)
    return f"{source_title(source)}-{shift if is_own(shift) else shift.upper()}"


def _place(name: str, known: Iterable[str]) -> tuple[int, str]:
    names = list(known)
    return names.index(name) if name in names else len(names), name


def method_order(method: str) -> tuple[int, str, str]:
    """A key that sorts the registry's methods first, in its order."""
    return *_place(without_revision(method), METHODS), method


def dataset_order(dataset: str) -> tuple[int, str, int, str]:
    """A key that sorts by source and then by shift, with the user's own last."""
    source, shift = split(dataset)
    return *_place(source, SOURCES), *_place(shift, SHIFTS)


def seed_count(counts: Iterable[int]) -> str:
    """The numbers of seeds behind some figures, such as "1 seed" or "2 to 10 seeds"."""
    fewest, most = min(counts := list(counts)), max(counts)
    if fewest < most:
        return f"{fewest} to {most} seeds"
    return "1 seed" if most == 1 else f"{most} seeds"


def caption(settings: Settings, datasets: Sequence[str]) -> str:
    """The settings in words."""
    text = (
        f"T1 = T2 = {settings.rounds:,}, overlap {settings.overlap:,}, width {settings.width}, "
        f"{settings.protocol} protocol."
    )
    if any(split(dataset)[0] == SYNTHETIC for dataset in datasets):
        text += " Shapes are synthetic images, not CIFAR."
    return text
