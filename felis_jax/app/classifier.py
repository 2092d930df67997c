"""A learner with its state, class names and cameras, fed one frame at a time."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import lru_cache
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from felis_jax.app.tracker import CameraTracker, Switch
from felis_jax.core.checks import UNLABELLED, check_image, check_pixels
from felis_jax.core.errors import require
from felis_jax.core.inputs import View
from felis_jax.core.learner import Learner, State
from felis_jax.methods.registry import method_named
from felis_jax.parts.delayed import delayed
from felis_jax.running.checkpoints import Checkpoints

__all__ = ["MAX_CLASSES", "MAX_DELAY", "Classifier", "Outcome", "Prediction"]

MAX_CLASSES, MAX_DELAY = 1000, 100_000
_CAPACITIES = (16, 128, MAX_CLASSES)  # few steps, since each compiles the learner again


class Prediction(NamedTuple):
    """A class name, or None while no class is known, and its probability."""

    label: str | None
    confidence: float
    ticket: View | None = None  # from `predict`: what `teach` needs when the label comes


class Outcome(NamedTuple):
    """What one round of `learn` did."""

    prediction: Prediction  # made before the label was used
    camera: str  # whose image was predicted
    switches: list[Switch]


class _Programs(NamedTuple):
    learner: Learner
    init: Callable[..., State]
    prepare: Callable[..., View]  # apart, so that a new resolution does not compile the network
    predict: Callable[..., jax.Array]
    steps: list[Callable[..., Any]]  # for one camera, and for two
    switch: Callable[[State], State]


@lru_cache(maxsize=8)
def _compile(recipe: str, capacity: int) -> _Programs:
    options = json.loads(recipe)
    method, delay = options.pop("method"), options.pop("delay")
    learner = delayed(method_named(method).factory(capacity, open_classes=True, **options), delay)
    return _Programs(
        learner,
        jax.jit(learner.init),
        jax.jit(learner.prepare),
        jax.jit(learner.predict),
        [jax.jit(learner.step, donate_argnums=0), jax.jit(learner.overlap_step, donate_argnums=0)],
        jax.jit(learner.switch),
    )


def _checked(image: Any) -> np.ndarray:
    pixels = np.asarray(image)
    check_image(pixels.shape, pixels.dtype)
    check_pixels(pixels)
    require(np.isfinite(pixels).all(), "an image has pixels that are not finite")
    return pixels


def _padded(array: jax.Array, like: jax.ShapeDtypeStruct) -> jax.Array:
    if array.shape == like.shape:
        return array
    return jnp.pad(array, [(0, n - m) for n, m in zip(like.shape, array.shape, strict=True)])


class Classifier:
    """Learns named classes, which may first appear at any time, from named cameras.

    `options` go to the method's factory, and must be values that JSON can hold. With `delay`,
    each label is learned that many rounds late.
    """

    def __init__(self, method: str = "ern-lrm", *, seed: int = 0, delay: int = 0, **options: Any):
        keywords = signature(method_named(method).factory).parameters
        require("width" in keywords or "width" not in options, f"{method} has no width")
        require(delay <= MAX_DELAY, f"a delay of {delay} is past the limit of {MAX_DELAY:,}")
        require(0 <= seed < 2**32, f"the seed must be in 0..2**32 - 1, got {seed}")
        self.recipe = {"method": method, "seed": seed, "delay": delay, **options}
        self.classes: dict[str, int] = {}
        self.rounds = 0
        self.notes: dict[str, Any] = {}  # the caller's own; saved with the model
        self._tracker, self._switched = CameraTracker(), False
        self._programs = self._programs_for(_CAPACITIES[0])
        self.state = self._programs.init(jax.random.key(seed))

    @property
    def learner(self) -> Learner:
        """The pure functions that go with `state`. Classes past `len(classes)` are spare."""
        return self._programs.learner

    def predict(self, image: Any) -> Prediction:
        """Label an image of the camera in use, and change nothing."""
        view = self._programs.prepare(self.state, _checked(image))
        probs = self._programs.predict(self.state, view)
        return self._named(probs, len(self.classes))._replace(ticket=view)

    def teach(self, prediction: Prediction, label: str) -> None:
        """Learn the label of an earlier `predict`, however late, even across a switch."""
        require(prediction.ticket is not None, "only the result of predict() can be taught")
        index = self._index(label)
        self.state, _ = self._programs.steps[0](self.state, prediction.ticket, index)

    def learn(self, images: Any, label: str | None = None) -> Outcome:
        """One round: predict, then learn. `images` is an image, or one or two by camera name.

        Without a label, an overlap round still aligns the cameras.
        """
        if not isinstance(images, Mapping):
            images = {self._tracker.current or "camera": images}
        require(1 <= len(images) <= 2, f"a round has one or two cameras, got {list(images)}")
        require(all(isinstance(n, str) and n for n in images), "a camera's name must be text")
        pixels = {camera: _checked(image) for camera, image in images.items()}
        known, index = len(self.classes), self._index(label)
        cameras, switches = self._tracker.see(list(pixels))
        for _ in switches:
            self.state, self._switched = self._programs.switch(self.state), True
        views = [self._programs.prepare(self.state, pixels[camera]) for camera in cameras]
        self.state, info = self._programs.steps[len(views) - 1](self.state, *views, index)
        self.rounds += 1
        return Outcome(self._named(info.probs, known), cameras[0], switches)

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Store everything. A kill during the save leaves the model that was there before."""
        checkpoints = Checkpoints(folder)
        require(overwrite or not checkpoints.exists, f"{folder} holds a model; pass overwrite=True")
        notes = {
            "recipe": self.recipe,
            "classes": list(self.classes),
            "rounds": self.rounds,
            "notes": self.notes,
            "cameras": asdict(self._tracker),
            "switched": self._switched,
        }
        checkpoints.save(self.state, notes)

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """A saved classifier, which carries on exactly as the original would."""
        checkpoints = Checkpoints(folder)
        notes = checkpoints.notes()
        self = cls(**notes["recipe"])
        self.classes = {name: index for index, name in enumerate(notes["classes"])}
        self.rounds, self.notes = notes["rounds"], notes["notes"]
        self._tracker = CameraTracker(**notes["cameras"])
        self._make_room(len(self.classes))
        self._switched = notes["switched"]
        self.state = checkpoints.restore(self._layout())
        return self

    def _named(self, probs: jax.Array, known: int) -> Prediction:
        host = np.asarray(probs)
        require(np.isfinite(host).all(), f"the model diverged by round {self.rounds}")
        if not known:
            return Prediction(None, 0.0)
        best = int(host[:known].argmax())
        return Prediction(list(self.classes)[best], float(host[best]))

    def _index(self, label: str | None) -> np.int32:
        if label is None:
            return np.int32(UNLABELLED)
        require(isinstance(label, str) and label, f"a label is text, or None; got {label!r}")
        if label not in self.classes:
            self._make_room(len(self.classes) + 1)
            self.classes[label] = len(self.classes)
        return np.int32(self.classes[label])

    def _programs_for(self, capacity: int) -> _Programs:
        recipe = {name: value for name, value in self.recipe.items() if name != "seed"}
        return _compile(json.dumps(recipe), capacity)

    def _layout(self) -> State:
        """The shapes of a state in the present one's structure, at the present capacity."""
        shapes = jax.eval_shape(self._programs.init, jax.random.key(0))
        shapes = jax.eval_shape(self._programs.switch, shapes) if self._switched else shapes
        here = jax.tree.leaves(self.state)[0].sharding
        return jax.tree.map(lambda x: x.update(sharding=here), shapes)

    def _make_room(self, classes: int) -> None:
        """Widen the heads with zeros, which is how an unused class stands in them anyway."""
        require(classes <= MAX_CLASSES, f"there are more than {MAX_CLASSES:,} classes")
        if classes > self.learner.num_classes:
            capacity = min(c for c in _CAPACITIES if c >= classes)
            self._programs = self._programs_for(capacity)
            self.state = jax.tree.map(_padded, self.state, self._layout())
