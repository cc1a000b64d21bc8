"""tensorflow-datasets builders. They need no TensorFlow, and contact no cloud storage."""

import dataclasses
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

from streetseg_jax.data.dataset import Entry, Split
from streetseg_jax.data.folders import open_named
from streetseg_jax.data.media.images import encode
from streetseg_jax.errors import UserError
from streetseg_jax.files import PathLike
from streetseg_jax.threads import ahead

gcs_utils._is_gcs_disabled = True  # or every builder asks Google Cloud Storage for a copy


class StreetScenes(tfds.core.GeneratorBasedBuilder):
    """Any folder that streetseg reads. Labels are class ids, with 255 for void."""

    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Put the data set in a folder with this builder's name there."
    SOURCE: ClassVar[str] = ""  # a DATA argument; empty: the folder in `manual_dir`

    def __init__(self, *, source: PathLike = "", **options: Any) -> None:
        self._source = source or self.SOURCE
        super().__init__(**{"file_format": "array_record"} | options)

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "name": tfds.features.Text(),
            "image": tfds.features.Image(shape=(None, None, 3), encoding_format="png"),
            "label": tfds.features.Image(shape=(None, None, 1), encoding_format="png"),
            "instances": tfds.features.Image(
                shape=(None, None, 1), dtype=np.uint16, encoding_format="png"
            ),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
            disable_shuffling=True,
            metadata=tfds.core.MetadataDict(),
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        dataset = open_named(str(self._source or dl_manager.manual_dir / self.name))
        if dataset.boxes_only:
            raise UserError(f"{dataset.name} has boxes and no masks. Give its folder as --data.")
        splits = {name: dataset.split(name) for name in dataset.splits if dataset.is_labelled(name)}
        self.info.metadata["streetseg"] = {
            "kind": dataset.kind,
            "labels": dataclasses.asdict(dataset.labels),
            "names": {name: [entry.name for entry in split] for name, split in splits.items()},
        }
        return {name: self._generate_examples(split) for name, split in splits.items()}

    def _generate_examples(self, split: Split) -> Iterator[tuple[int, dict[str, Any]]]:
        def record(entry: Entry) -> dict[str, Any]:
            example = entry.load()
            instances = np.zeros((1, 1), np.uint16)  # this size means that there are none
            if example.instances is not None:
                ids = np.unique(np.append(example.instances, 0))
                instances = np.searchsorted(ids, example.instances).astype(np.uint16)
            arrays = {"image": example.image, "label": example.label, "instances": instances}
            return {"name": example.name} | {key: encode(a, "PNG") for key, a in arrays.items()}

        yield from enumerate(ahead(record, split))


class Camvid(StreetScenes):
    """CamVid with 11 classes, by Brostow, Fauqueur, Shotton and Cipolla. Non-commercial."""

    SOURCE = "camvid"


class SiftFlowStreet(StreetScenes):
    """The highway and street scenes of SIFT Flow, by Liu, Yuen and Torralba, with 16 classes."""


class CityscapesScenes(StreetScenes):
    """Cityscapes, by Cordts and others, with its 19 training classes and its instances."""


class GeneratedScenes(StreetScenes):
    """Generated street scenes with CamVid's classes."""

    SOURCE = "generated"


BUILDERS = {
    b.name: b for b in (StreetScenes, Camvid, SiftFlowStreet, CityscapesScenes, GeneratedScenes)
}
