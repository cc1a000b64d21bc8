"""Published weights for the encoders, from the Hugging Face hub or a local safetensors file."""

import hashlib
import logging
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from streetseg_jax.arrays import Arrays
from streetseg_jax.errors import UserError
from streetseg_jax.models.caffe_weights import read_alexnet
from streetseg_jax.models.encoders import find_encoder
from streetseg_jax.outside import is_outside


def download(name: str) -> Path:
    """The encoder's weights from the hub's cache, fetched if they are not there, and checked."""
    import huggingface_hub

    encoder = find_encoder(name)
    if not encoder.repository:
        raise UserError(f"There are no published weights for '{name}'.")
    path = huggingface_hub.try_to_load_from_cache(encoder.repository, "model.safetensors")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        if not isinstance(path, str):
            path = huggingface_hub.hf_hub_download(encoder.repository, "model.safetensors")
    except Exception as error:  # the hub's and its HTTP client's errors share no base class
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"Cannot download {encoder.repository}: {reason}") from error
    with open(path, "rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != encoder.sha256:
            raise UserError(
                f"{path} does not have the checksum of {encoder.repository}. Delete "
                f"{Path(path).resolve()} to download it again."
            )
    return Path(path)


def within_encoder(variables: Arrays) -> Arrays:
    """An encoder's own variables, named as in a network that has it as `encoder`."""
    return {name.replace("/", "/encoder/", 1): array for name, array in variables.items()}


def read_encoder_weights(name: str, source: str) -> Arrays:
    """A checkpoint as the encoder's variables. For the user's encoder, it has their names."""
    if name == "alexnet":
        return {f"params/{key}": array for key, array in read_alexnet(Path(source)).items()}
    path = download(name) if source == "imagenet" else Path(source)
    try:
        tensors = safetensors.numpy.load_file(path)
        if not is_outside(name):
            encoder = find_encoder(name)
            used = {k: v for k, v in tensors.items() if not k.startswith(encoder.unused)}
            tensors = encoder.variables(used)
    except (OSError, TypeError, LookupError, ValueError, safetensors.SafetensorError) as error:
        raise UserError(f"Cannot read {path} as weights of {name}: {error}.") from error
    return {key: np.ascontiguousarray(tensor, np.float32) for key, tensor in tensors.items()}


def import_encoder(encoder: str, source: str, fresh: Arrays, key: str = "weights") -> Arrays:
    """Replacements for all of the encoder's variables in `fresh`; none if `source` is "none".

    A missing, extra or misshapen tensor is an error, which names the config's `key`.
    """
    if source == "none":
        return {}
    flag = f"--config.model.{key}"
    advice = f"To train, give a local file with {flag}=FILE, or start afresh with {flag}=none."
    try:
        imported = within_encoder(read_encoder_weights(encoder, source))
    except UserError as error:
        raise UserError(f"{error} {advice}") from error
    wanted = {name: array for name, array in fresh.items() if name.split("/")[1] == "encoder"}
    for name in sorted(imported.keys() | wanted.keys()):
        found, needed = (a[name].shape if name in a else "absent" for a in (imported, wanted))
        if found != needed:
            raise UserError(
                f"The weights in {source} do not fit this network: {name} is {found} there and "
                f"{needed} here. {advice}"
            )
    return imported
