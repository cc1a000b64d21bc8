"""What a DATA argument can be."""

import os
from pathlib import Path

from streetseg_jax.data.dataset import Dataset


def open_data(data: str | os.PathLike[str]) -> Dataset:
    """A folder, `camvid` (downloaded once), `tfds:NAME` or `generated`. A folder so named wins."""
    from streetseg_jax.data import download, folders, generated, tfds

    text = os.fspath(data)
    if not os.path.exists(text):
        if text.startswith("tfds:"):
            return tfds.read_tfds(text.removeprefix("tfds:"))
        if text == "generated":
            return generated.generated_dataset()
        if text == "camvid":
            return folders.read_folder(download.fetch_camvid())
    return folders.read_folder(Path(text))
