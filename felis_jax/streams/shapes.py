"""Synthetic images for the demo and the tests: coloured shapes on a noisy ground."""

import numpy as np

from felis_jax.streams.image_set import ImageSet

__all__ = ["coloured_shapes"]


def coloured_shapes(count: int, side: int = 32, seed: int = 0) -> ImageSet:
    """Discs, squares, crosses, rings, bars and triangles. Colour hints at the class."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 6, count)
    x0, y0 = rng.uniform(-0.3, 0.3, (2, count, 1, 1))
    radius = rng.uniform(0.4, 0.65, (count, 1, 1))
    axis = np.linspace(-1, 1, side)
    x, y = np.broadcast_arrays((axis - x0) / radius, (axis[:, None] - y0) / radius)
    box, distance = np.maximum(abs(x), abs(y)), np.hypot(x, y)
    masks = [
        distance < 1,
        box < 0.85,
        (box < 1) & (np.minimum(abs(x), abs(y)) < 0.3),
        (distance < 1) & (distance > 0.6),
        (abs(x) < 1) & (abs(y) < 0.35),
        (y < 0.8) & (2 * abs(x) < y + 1),
    ]
    mask = np.choose(labels[:, None, None], masks)[..., None]
    colour = rng.uniform(0.35, 0.85, (count, 3)) + 0.15 * np.eye(3)[labels % 3]
    ground = rng.uniform(0.05, 0.45, (count, 3))
    images = np.where(mask, colour[:, None, None], ground[:, None, None])
    images += rng.normal(0, 0.08, images.shape)
    return ImageSet(np.clip(images * 255, 0, 255).astype(np.uint8), labels, len(masks))
