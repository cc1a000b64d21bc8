"""`tfds:NAME`: a data set that tensorflow-datasets has prepared in the `array_record` format."""

import functools
import importlib.util
import io
import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from streetseg_jax.data import known
from streetseg_jax.data.codec import MaskCodec, read_mask
from streetseg_jax.data.dataset import Computed, Dataset, Example, Split
from streetseg_jax.data.formats.classes import from_codes
from streetseg_jax.data.formats.codes import scan
from streetseg_jax.data.formats.words import split_named
from streetseg_jax.data.labels import VOID, LabelSpace
from streetseg_jax.data.media.images import opened, read_image
from streetseg_jax.data.splits import natural_key
from streetseg_jax.errors import UserError
from streetseg_jax.files import read_json
from streetseg_jax.typed import build

_PHOTO_KEYS = "image", "image_left"
_MASK_KEYS = (
    "segmentation_label",
    "segmentation_mask",
    "segmentation",
    "mask",
    "label",
    "annotation",
)


class _Record(io.BytesIO):
    """An encoded picture that says where it came from."""

    def __init__(self, content: bytes, origin: str) -> None:
        super().__init__(content)
        self._origin = origin

    def __str__(self) -> str:
        return self._origin


class _Records:
    """One split's encoded features. They are decoded here, so that a palette keeps its indices."""

    def __init__(self, builder: Any, split: str) -> None:
        import tensorflow_datasets as tfds

        raw = tfds.decode.DeserializeMethod.RAW_BYTES
        self._source = builder.as_data_source(split, deserialize_method=raw)
        self._name, self._lock = f"tfds:{builder.name} {split}", threading.Lock()

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: int) -> dict[str, Any]:
        from tensorflow_datasets.proto import tf_example_pb2

        with self._lock:
            features = tf_example_pb2.Example.FromString(self._source[index]).features.feature
        return {
            key: _Record(feature.bytes_list.value[0], f"{self._name}[{index}]['{key}']")
            for key, feature in features.items()
            if feature.bytes_list.value
        }


def _prepared_folder(name: str, builders: Mapping[str, Any]) -> Path:
    """The newest prepared version. Our own data sets are prepared on first use."""
    root = Path(os.environ.get("TFDS_DATA_DIR") or Path.home() / "tensorflow_datasets")
    folder = root / name.replace(":", "/")
    if name in builders and not any(folder.glob("[0-9]*/dataset_info.json")):
        manual = root / "downloads" / "manual" / name
        if not builders[name].SOURCE and not manual.is_dir():
            raise UserError(
                f"tfds:{name} is prepared from your own copy. Put it, or a link to it, at {manual}."
            )
        builders[name](data_dir=root).download_and_prepare()
    found = [
        p.parent for p in folder.rglob("dataset_info.json") if "incomplete" not in p.parent.name
    ]
    if not name or not found:
        raise UserError(
            f"There is no prepared data set '{name}' in {root}. Prepare it with "
            f"file_format='array_record', or set TFDS_DATA_DIR. Built in: {', '.join(builders)}."
        )
    if len({path.parent for path in found}) > 1:
        choices = sorted({f"tfds:{path.parent.relative_to(root)}" for path in found})
        raise UserError(f"tfds:{name} has several configs. Choose one: {', '.join(choices)}.")
    return max(found, key=lambda path: natural_key(path.name))


def _load(records: _Records, index: int, name: str, keys: list[str], codec: MaskCodec) -> Example:
    record = records[index]
    photo, mask = (record[key] for key in keys[:2])
    image, label = read_image(photo), codec.decode(read_mask(mask), mask)
    if label.shape != image.shape[:2]:
        raise UserError(f"{photo} and {mask} differ in size.")
    if not keys[2:]:
        return Example(name, image, label)
    with opened(record[keys[2]]) as picture:
        instances = np.asarray(picture).astype(np.int32)
    return Example(name, image, label, instances if instances.shape == label.shape else None)


def read_tfds(name: str, builders: Mapping[str, Any]) -> Dataset:
    """`builders` prepare the data sets that are built in."""
    if not importlib.util.find_spec("array_record"):
        raise UserError(
            "`tfds:` data needs the array-record package, which is published for Linux alone. "
            "Give --data the data set's folder instead."
        )
    import tensorflow_datasets as tfds

    folder = _prepared_folder(name, builders)
    if read_json(folder / "dataset_info.json").get("fileFormat") != "array_record":
        raise UserError(
            f"{folder} needs TensorFlow to be read. Prepare it with file_format='array_record'."
        )
    builder = tfds.builder_from_directory(folder)
    features = builder.info.features
    pictures = [key for key in features if isinstance(features[key], tfds.features.Image)]
    keys = [
        next((key for key in wanted if key in pictures), "") for wanted in (_PHOTO_KEYS, _MASK_KEYS)
    ]
    if not all(keys):
        raise UserError(
            f"tfds:{name} needs images named {_PHOTO_KEYS} and {_MASK_KEYS}, not {pictures}."
        )
    records = {split: _Records(builder, split) for split in builder.info.splits}
    own = (builder.info.metadata or {}).get("streetseg")
    if own:
        kind, labels, reason = (
            own["kind"],
            build(LabelSpace, own["labels"], f"tfds:{name}"),
            "Classes from its metadata.",
        )
        codec = MaskCodec({i: i for i in (*range(len(labels)), VOID)})
        keys.append("instances")
    elif builder.name == "cityscapes":
        kind, labels, codec = "cityscapes", known.CITYSCAPES, known.CITYSCAPES_CODEC
        reason = "Cityscapes: its masks hold label ids."
    else:
        masks = (split[i][keys[1]] for split in records.values() for i in range(len(split)))
        classes = from_codes(scan(masks), folder)
        kind, labels, codec, reason = classes.kind, classes.labels, classes.codec, classes.reason
    splits: dict[str, Split] = {}
    for split, source in records.items():
        names = own["names"][split] if own else [f"{split}_{i}" for i in range(len(source))]
        standard = split_named(split) if split.isalpha() else ""
        splits[standard or split] = [
            Computed(frame, functools.partial(_load, source, i, frame, keys, codec))
            for i, frame in enumerate(names)
        ]
    return Dataset(
        builder.name,
        kind,
        [f"Prepared by tensorflow-datasets in {folder}.", reason],
        labels,
        splits,
        is_divided=bool({"val", "test"} & {*splits}),
    )
