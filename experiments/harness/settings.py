"""The settings of a run, the presets, and the learners and streams that they stand for."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from experiments.harness.own import is_own, own_learner, own_method, own_shift
from felis_jax import Learner
from felis_jax.core.errors import require
from felis_jax.methods.registry import Method, method_named
from felis_jax.parts.replay import Replay
from felis_jax.streams import CameraChange, ImageSet, coloured_shapes, load_cifar
from felis_jax.streams.shifts import Shift

__all__ = [
    "PAPER",
    "PAPER_SHIFTS",
    "PRESETS",
    "SOURCES",
    "SYNTHETIC",
    "Settings",
    "load_source",
    "method_for",
    "shift_for",
    "split",
]

SYNTHETIC = "shapes"
SOURCES = ("cifar10", "cifar100", SYNTHETIC)
PAPER_SHIFTS = ("chc", "coc", "gn")
_PAPER_SHAPE = (32, 32, 3)


def method_for(name: str) -> Method:
    """The record of a registered method, or of a user's `module:factory`."""
    return own_method(name) if is_own(name) else method_named(name)


def shift_for(name: str) -> str | Shift:
    """What a stream takes for a shift's name, or for a user's `module:function`."""
    return own_shift(name) if is_own(name) else name


@dataclass(frozen=True)
class Settings:
    """All that a cell depends on, apart from its data, method and seeds."""

    rounds: int  # T1 = T2
    overlap: int
    width: int
    protocol: str = "paper"
    revision: int = 1  # of the method; the store fills it in for each run

    def __post_init__(self) -> None:
        require(
            self.overlap <= self.rounds,
            f"the overlap of {self.overlap} rounds is longer than the period of {self.rounds}; "
            "lower --overlap or raise --rounds",
        )

    @property
    def tag(self) -> str:
        """The settings but the revision, as the start of a folder's name."""
        return f"{self.protocol}-t{self.rounds}-b{self.overlap}-w{self.width}"

    def stream(self, data: ImageSet, shift: str) -> CameraChange:
        """The stream of one column of the table."""
        return CameraChange(data, shift_for(shift), self.rounds, self.overlap, self.protocol)

    def learner(self, method: str, data: ImageSet, **options: Any) -> Learner:
        """The learner of one row, for the classes and the image size of `data`."""
        record = method_for(method)
        sizes = {
            "width": self.width,
            "overlap": self.overlap,
            "horizon": self.rounds,
            "memory": min(Replay.memory, 2 * self.rounds),  # the stream could fill no more
        }
        keywords: dict[str, Any] = {name: sizes[name] for name in record.sized_by} | options
        shape = data.images.shape[1:]
        if is_own(method):
            return own_learner(method, data.num_classes, shape, keywords)
        if shape != _PAPER_SHAPE and not record.pretrained:
            keywords["image_shape"] = shape
        return record.factory(data.num_classes, **keywords)


class Preset(NamedTuple):
    """Defaults for a command's flags."""

    settings: Settings
    seeds: int
    sources: tuple[str, ...]


PAPER = Settings(50_000, 1000, 64)
PRESETS = {
    "paper": Preset(PAPER, 10, ("cifar10", "cifar100")),
    "laptop": Preset(Settings(5000, 1000, 16), 2, ("cifar10", "cifar100")),
    "demo": Preset(Settings(500, 50, 8), 2, (SYNTHETIC,)),
}


def split(dataset: str) -> tuple[str, str]:
    """A data set's source of images, and its shift."""
    source, _, shift = dataset.rpartition("-")
    return source, shift


@cache
def load_source(source: str, data_dir: Path | None) -> ImageSet:
    """The images of one of `SOURCES`."""
    return coloured_shapes(4000) if source == SYNTHETIC else load_cifar(source, data_dir)
