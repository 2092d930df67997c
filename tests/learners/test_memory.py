"""The two memories, against lists."""

import jax
import jax.numpy as jnp
import numpy as np

from felis_jax.core.inputs import from_bytes, to_bytes
from felis_jax.parts.archive import CAMERAS, NOBODY, by_age, empty_archive, store
from felis_jax.parts.memory import empty_memory, recall, remember


def test_the_memory_keeps_the_latest_images_exactly():
    images = np.random.default_rng(0).integers(0, 256, (30, 2, 2, 1), np.uint8)
    memory, kept, add = empty_memory(18, (2, 2, 1)), [], jax.jit(remember)
    for t, image in enumerate(images):
        memory = add(memory, from_bytes(image), t, t % 4 > 0)
        kept = ([t] * (t % 4 > 0) + kept)[:18]
        assert memory.size == len(kept)
    pixels, labels = recall(memory, jnp.append((jnp.arange(18) + 0.5) / 18, 1.0))
    assert labels.tolist() == [*kept, kept[-1]]
    np.testing.assert_array_equal(to_bytes(pixels), images[labels])


def test_the_archive_drops_the_oldest_image_but_keeps_a_few_of_each_camera():
    rng, capacity, reserve = np.random.default_rng(0), 4 * CAMERAS, 2
    cameras = [0] * 40 + rng.choice([1, 2, 3], 400, p=[0.8, 0.19, 0.01]).tolist()
    archive, add, kept = empty_archive(capacity, (1, 1, 1)), jax.jit(store), []
    for t, camera in enumerate(cameras):
        archive = add(
            archive, from_bytes(np.full((1, 1, 1), t % 256)), t, np.int32(camera), t % 9 > 0
        )
        if t % 9 > 0 and len(kept) == capacity:
            while sum(cameras[other] == cameras[kept[0]] for other in kept) <= reserve:
                kept.append(kept.pop(0))
            kept.pop(0)
        kept += [t] * (t % 9 > 0)
    assert [t for t in kept if cameras[t] == 0] == [38, 39]
    for among in (archive.cameras != NOBODY, archive.cameras == 2):
        places = by_age(archive, among, np.arange(among.sum()))
        wanted = [t for t in reversed(kept) if among.all() or cameras[t] == 2]
        assert archive.labels[places].tolist() == wanted
        assert archive.images[places].ravel().tolist() == [t % 256 for t in wanted]
        assert archive.cameras[places].tolist() == [cameras[t] for t in wanted]
