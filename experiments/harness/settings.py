"""The settings of a run, the presets, and the learners and streams that they stand for."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from felis_jax import Learner
from felis_jax.core.errors import require
from felis_jax.methods.registry import method_named
from felis_jax.parts.replay import Replay
from felis_jax.streams import SHIFTS, CameraChange, ImageSet, coloured_shapes, load_cifar

__all__ = [
    "DATASETS",
    "PAPER",
    "PRESETS",
    "Settings",
    "is_convolutional",
    "load_source",
    "replays",
    "split",
]

SYNTHETIC = "shapes"
DATASETS = [f"{source}-{s}" for source in ("cifar10", "cifar100", SYNTHETIC) for s in SHIFTS]


@dataclass(frozen=True)
class Settings:
    """All that a cell depends on, apart from its data, method and seeds."""

    rounds: int  # T1 = T2
    overlap: int
    width: int
    protocol: str = "paper"
    revision: int = 1  # raise it with any change that alters what a learner or a stream computes

    def __post_init__(self) -> None:
        require(
            self.overlap <= self.rounds,
            f"the overlap of {self.overlap} rounds is longer than the period of {self.rounds}; "
            "lower --overlap or raise --rounds",
        )

    @property
    def tag(self) -> str:
        """The settings as a folder's name."""
        return f"{self.protocol}-t{self.rounds}-b{self.overlap}-w{self.width}-r{self.revision}"

    def stream(self, data: ImageSet, shift: str) -> CameraChange:
        """The stream of one column of the table."""
        return CameraChange(data, shift, self.rounds, self.overlap, self.protocol)

    def learner(self, method: str, num_classes: int, **options: Any) -> Learner:
        """The learner of one row. `width` narrows the convolutional ones only."""
        record = method_named(method)
        memory = min(Replay.memory, 2 * self.rounds)  # the stream could fill no more
        sizes = {
            "width": self.width,
            "overlap": self.overlap,
            "horizon": self.rounds,
            "memory": memory,
        }
        taken = {name: sizes[name] for name in record.sized_by}
        return record.factory(num_classes, **taken | options)


class Preset(NamedTuple):
    """Defaults for a command's flags."""

    settings: Settings
    seeds: int
    datasets: list[str]


def _columns(*sources: str) -> list[str]:
    return [f"{source}-{shift}" for source in sources for shift in ("chc", "coc", "gn")]


PAPER = Settings(50_000, 1000, 64)
PRESETS = {
    "paper": Preset(PAPER, 10, _columns("cifar10", "cifar100")),
    "laptop": Preset(Settings(5000, 1000, 16), 2, _columns("cifar10", "cifar100")),
    "demo": Preset(Settings(500, 50, 8), 2, _columns(SYNTHETIC)),
}


def is_convolutional(method: str) -> bool:
    """Whether the method is built on residual blocks."""
    return "width" in method_named(method).sized_by


def replays(method: str) -> bool:
    """Whether the method keeps past images, which none of the paper's does."""
    return method_named(method).replays


def split(dataset: str) -> tuple[str, str]:
    """A data set's source and shift."""
    source, shift = dataset.split("-", 1)
    return source, shift


@cache
def load_source(source: str, data_dir: Path | None) -> ImageSet:
    """The images behind a data set."""
    return coloured_shapes(4000) if source == SYNTHETIC else load_cifar(source, data_dir)
