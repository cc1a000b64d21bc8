"""What a DATA argument can be."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from streetseg_jax import outside
from streetseg_jax.data.dataset import Dataset
from streetseg_jax.errors import UserError
from streetseg_jax.files import PathLike

DataArgument = PathLike | Dataset | Callable[..., Dataset]


def as_list(data: DataArgument | Sequence[DataArgument] | None) -> list[DataArgument]:
    return list(data) if isinstance(data, list | tuple) else [data] if data else []  # type: ignore[list-item]


def name_of(data: DataArgument) -> str:
    """A word for folder names."""
    text = (
        data.name
        if isinstance(data, Dataset)
        else outside.Given.of(data)
        if callable(data)
        else data
    )
    return Path(str(text).replace(":", "-")).resolve().name


def function_of(data: DataArgument) -> Callable[..., Dataset] | None:
    if callable(data):
        return data
    is_named = isinstance(data, str) and outside.is_outside(data) and not os.path.exists(data)
    return outside.resolve(str(data)) if is_named and not str(data).startswith("tfds:") else None


def open_data(data: DataArgument, keywords: Mapping[str, object] | None = None) -> Dataset:
    """A folder, `camvid`, `generated`, `tfds:NAME` or a function. A folder so named wins."""
    if isinstance(data, Dataset):
        return data
    if function := function_of(data):
        dataset = outside.bind(function, keywords or {}, "data.args")()
        if not isinstance(dataset, Dataset):
            raise UserError(
                f"{data} must return a streetseg_jax.Dataset, not {type(dataset).__name__}. "
                "Dataset.from_arrays makes one."
            )
        return dataclasses.replace(dataset, name=name_of(data))
    if isinstance(data, str) and data.startswith("tfds:") and not os.path.exists(data):
        from streetseg_jax.data.formats.tfds import read_tfds
        from streetseg_jax.data.tfds_builders import BUILDERS

        return read_tfds(data.removeprefix("tfds:"), BUILDERS)
    from streetseg_jax.data.folders import open_named

    return open_named(str(data))
