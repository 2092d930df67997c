from itertools import count

import numpy as np
import pytest

from felis_jax import UNLABELLED, InputError
from felis_jax.streams import SWITCH, Rounds, prepared_dataset

COLOUR, GREY = np.zeros((4, 4, 3), np.uint8), np.zeros((6, 5, 1), np.float32)


def test_rounds_group_by_kind_and_shape():
    items = [(COLOUR, 0), (COLOUR, None), (COLOUR, GREY, 1), SWITCH, (GREY, 2), (COLOUR, 3)]
    chunks = list(Rounds(items).chunks([0, 1]))
    assert [c.labels[1].tolist() for c in chunks] == [[0, UNLABELLED], [1], [2], [3]]
    assert [c.switch for c in chunks] == [False, False, True, False]
    assert chunks[1].new_images.shape == (2, 1, 6, 5, 1)


def test_an_endless_source_that_reuses_its_buffer():
    def camera(buffer):
        for t in count():
            buffer[:] = t % 256
            yield buffer, 0

    chunks = Rounds(camera(COLOUR.copy()), limit=600).chunks([0])
    seen = np.concatenate([c.images[0, :, 0, 0, 0] for c in chunks])
    np.testing.assert_array_equal(seen, np.arange(600) % 256)


@pytest.mark.parametrize("item", [COLOUR, (COLOUR,), (COLOUR, "cat"), (COLOUR, 0.5)])
def test_a_malformed_round_is_refused(item):
    with pytest.raises(InputError, match="must be"):
        list(Rounds([item]).chunks([0]))


def test_a_data_set_prepared_by_tensorflow_datasets(tmp_path, shapes):
    import io

    import tensorflow_datasets as tfds
    from array_record.python.array_record_module import ArrayRecordWriter
    from PIL import Image
    from tensorflow_datasets.proto.tf_example_generated_pb2 import Example

    writer = ArrayRecordWriter(
        str(tmp_path / "toy-train.array_record-00000-of-00001"), "group_size:1"
    )
    for image, label in zip(shapes.images, [0, 1, -1], strict=False):
        Image.fromarray(image).save(png := io.BytesIO(), "png")
        example = Example()
        example.features.feature["image"].bytes_list.value.append(png.getvalue())
        example.features.feature["label"].int64_list.value.append(label)
        writer.write(example.SerializeToString())
    writer.close()
    features = {
        "image": tfds.features.Image(shape=(16, 16, 3)),
        "label": tfds.features.ClassLabel(num_classes=2),
    }
    tfds.folder_dataset.write_metadata(
        data_dir=tmp_path,
        features=tfds.features.FeaturesDict(features),
        split_infos=[tfds.core.SplitInfo("train", [3], 0)],
        version="1.0.0",
        check_data=False,
    )
    rounds = {label: image for image, label in prepared_dataset(tmp_path)}
    np.testing.assert_array_equal([rounds[0], rounds[1], rounds[None]], shapes.images[:3])
