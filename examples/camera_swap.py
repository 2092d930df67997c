"""Write the files of a small camera replacement into demo/, to try the felis command on.

A colour camera watches shapes, a 16-bit thermal one joins it, and the colour one is unplugged.
"""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

from felis_jax.streams import coloured_shapes

CLASSES = ["disc", "square", "cross", "ring", "bar", "triangle"]
# Each log's rows, and the cameras that saw them. The last 40 rows have no labels yet.
LOGS = {
    "monday": [(range(0, 200), ["colour"]), (range(200, 210), ["colour", "thermal"])],
    "tuesday": [(range(210, 320), ["colour", "thermal"])],
    "wednesday": [(range(320, 480), ["thermal"])],
}
UNLABELLED, HELD_OUT = range(440, 480), range(480, 600)

folder, shapes = Path("demo"), coloured_shapes(600, side=64)


def photograph(scene: int, camera: str, name: str) -> str:
    """Save one camera's view of a scene, and return its path within the folder."""
    pixels = shapes.images[scene]
    if camera == "thermal":  # a narrow band of counts, in which bright is cold
        pixels = (30_000 - 4 * pixels.mean(axis=2)).astype(np.uint16)
    (folder / name).mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(folder / name / f"{scene}.png")
    return f"{name}/{scene}.png"


folder.mkdir(exist_ok=True)
for day, parts in LOGS.items():
    with open(folder / f"{day}.csv", "w", newline="") as file:
        log = csv.DictWriter(file, ["label", "colour", "thermal"], lineterminator="\n")
        log.writeheader()
        for scenes, cameras in parts:
            for scene in scenes:
                label = "" if scene in UNLABELLED else CLASSES[shapes.labels[scene]]
                log.writerow({"label": label} | {c: photograph(scene, c, c) for c in cameras})
for scene in HELD_OUT:
    photograph(scene, "thermal", f"check/{CLASSES[shapes.labels[scene]]}")
print(f"Wrote {folder}/")
