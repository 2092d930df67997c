"""Follow a live source frame by frame, with labels that come ten frames late."""

from collections import deque
from collections.abc import Iterator
from itertools import cycle, islice

import numpy as np

import felis_jax as fj

NAMES = ["disc", "square", "cross", "ring", "bar", "triangle"]


def camera() -> Iterator[tuple[np.ndarray, str]]:
    """Stands in for your camera and for whoever labels its frames. It never ends."""
    data = fj.streams.coloured_shapes(1000)
    return cycle(zip(data.images, (NAMES[i] for i in data.labels), strict=True))


model = fj.Classifier("felis-plus", width=8)
waiting: deque[tuple[fj.Prediction, str]] = deque()
recent: deque[bool] = deque(maxlen=100)
for frame, truth in islice(camera(), 500):
    waiting.append((model.predict(frame), truth))
    if len(waiting) > 10:
        prediction, label = waiting.popleft()
        model.teach(prediction, label)
        recent.append(prediction.label == label)
print(f"accuracy over the last 100 rounds: {np.mean(recent):.2f}")
