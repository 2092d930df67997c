"""The paper's published accuracies. They are shown beside ours, and never fill a cell."""

from experiments.harness.settings import PAPER_SHIFTS

__all__ = ["TABLE3", "TABLE4", "published"]

_COLUMNS = [f"{source}-{shift}" for source in ("cifar10", "cifar100") for shift in PAPER_SHIFTS]
_ROWS = {
    "nogd": (0.734, 0.718, 0.716, 0.327, 0.335, 0.390),
    "odl": (0.432, 0.448, 0.416, 0.178, 0.181, 0.201),
    "fesl-c": (0.236, 0.223, 0.311, 0.139, 0.139, 0.230),
    "fesl-s": (0.322, 0.302, 0.375, 0.183, 0.188, 0.265),
    "ern": (0.745, 0.725, 0.717, 0.353, 0.350, 0.388),
    "fesl-c-variant": (0.684, 0.675, 0.649, 0.256, 0.263, 0.331),
    "ern-lm": (0.314, 0.289, 0.308, 0.127, 0.116, 0.131),
    "ern-lrm": (0.774, 0.755, 0.723, 0.421, 0.407, 0.395),
    "ern-lrm-no-mmd": (0.749, 0.731, 0.718, 0.357, 0.356, 0.388),
    "ern-lrm-resnext": (0.793, 0.778, 0.755, 0.447, 0.424, 0.418),
}
TABLE3, TABLE4 = list(_ROWS)[:8], list(_ROWS)[7:]


def published(dataset: str, method: str) -> float | None:
    """The paper's mean accuracy, if it has this cell."""
    if method in _ROWS and dataset in _COLUMNS:
        return _ROWS[method][_COLUMNS.index(dataset)]
    return None
