"""The paper's names and published accuracies. They are shown beside ours, and never fill a cell."""

from experiments.harness.settings import PRESETS
from felis_jax.methods.registry import method_named

__all__ = ["TABLE3", "TABLE4", "dataset_title", "method_title", "published"]

_ROWS = {
    "nogd": ("NOGD", (0.734, 0.718, 0.716, 0.327, 0.335, 0.390)),
    "odl": ("ODL", (0.432, 0.448, 0.416, 0.178, 0.181, 0.201)),
    "fesl-c": ("FESL-c", (0.236, 0.223, 0.311, 0.139, 0.139, 0.230)),
    "fesl-s": ("FESL-s", (0.322, 0.302, 0.375, 0.183, 0.188, 0.265)),
    "ern": ("ERN", (0.745, 0.725, 0.717, 0.353, 0.350, 0.388)),
    "fesl-c-variant": ("FESL-c-Variant", (0.684, 0.675, 0.649, 0.256, 0.263, 0.331)),
    "ern-lm": ("ERN+LM", (0.314, 0.289, 0.308, 0.127, 0.116, 0.131)),
    "ern-lrm": ("ERN+LRM", (0.774, 0.755, 0.723, 0.421, 0.407, 0.395)),
    "ern-lrm-no-mmd": ("Without MMD", (0.749, 0.731, 0.718, 0.357, 0.356, 0.388)),
    "ern-lrm-resnext": ("With ResNeXt", (0.793, 0.778, 0.755, 0.447, 0.424, 0.418)),
}
TABLE3, TABLE4 = list(_ROWS)[:8], list(_ROWS)[7:]


def method_title(method: str) -> str:
    """The paper's name for a method, or ours where it has none."""
    return method_named(method).title


def dataset_title(dataset: str) -> str:
    """The paper's name for a data set."""
    return dataset.upper().replace("CIFAR", "CIFAR-").replace("SHAPES", "Shapes")


def published(dataset: str, method: str) -> float | None:
    """The paper's mean accuracy, if it has this cell."""
    row = (
        dict(zip(PRESETS["paper"].datasets, _ROWS[method][1], strict=True))
        if method in _ROWS
        else {}
    )
    return row.get(dataset)
