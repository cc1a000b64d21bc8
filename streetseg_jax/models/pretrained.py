"""ImageNet weights for the encoders, from the Hugging Face hub or a local safetensors file."""

import logging
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from streetseg_jax.card import Arrays
from streetseg_jax.errors import UserError
from streetseg_jax.models.caffe_weights import read_alexnet

HUB_MODELS = {
    "resnet16": "timm/resnet18.tv_in1k",  # less its last block
    "resnet18": "timm/resnet18.tv_in1k",
    "resnet34": "timm/resnet34.tv_in1k",
    "mobilenetv2": "timm/mobilenetv2_100.ra_in1k",
}
_CLASSIFIER_LAYERS = "fc", "classifier", "conv_head", "bn2"


def _download(encoder: str) -> Path:
    """The encoder's weights from the hub's cache, fetched if they are not there yet."""
    import huggingface_hub

    if encoder not in HUB_MODELS:
        raise UserError(f"There are no ImageNet weights for '{encoder}'.")
    cached = huggingface_hub.try_to_load_from_cache(HUB_MODELS[encoder], "model.safetensors")
    if isinstance(cached, str):
        return Path(cached)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return Path(huggingface_hub.hf_hub_download(HUB_MODELS[encoder], "model.safetensors"))
    except Exception as error:  # the hub's and its HTTP client's errors share no base class
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"Cannot download {HUB_MODELS[encoder]}: {reason}") from error


def read_encoder_weights(encoder: str, source: str) -> Arrays:
    """timm's or torchvision's tensors, named and laid out as the submodule `encoder` has them."""
    path = _download(encoder) if source == "imagenet" else Path(source)
    try:
        tensors = safetensors.numpy.load_file(path)
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise UserError(f"Cannot read the weights {path}: {error}.") from error
    weights = {}
    for key, tensor in tensors.items():
        layer, _, kind = key.rpartition(".")
        if layer in _CLASSIFIER_LAYERS or kind == "num_batches_tracked":
            continue
        if encoder == "resnet16" and layer.startswith("layer4.1."):
            continue
        if tensor.ndim == 4:
            kind, tensor = "kernel", tensor.transpose(2, 3, 1, 0)
        collection = "batch_stats" if kind.startswith("running_") else "params"
        leaf = "scale" if kind == "weight" else kind.removeprefix("running_")
        name = f"{collection}/encoder/{layer.replace('.', '_')}/{leaf}"
        weights[name] = np.ascontiguousarray(tensor, np.float32)
    return weights


def import_encoder(encoder: str, source: str, fresh: Arrays, key: str = "weights") -> Arrays:
    """Replacements for all of the encoder's variables in `fresh`; none if `source` is "none".

    A missing, extra or misshapen tensor is an error, which names the config's `key`.
    """
    if source == "none":
        return {}
    flag = f"--config.model.{key}"
    advice = f"Give a local file with {flag}=FILE, or train from scratch with {flag}=none."
    try:
        if encoder == "alexnet":
            imported = {f"params/encoder/{k}": v for k, v in read_alexnet(Path(source)).items()}
        else:
            imported = read_encoder_weights(encoder, source)
    except UserError as error:
        raise UserError(f"{error} {advice}") from error
    wanted = {name: array for name, array in fresh.items() if "/encoder/" in name}
    for name in sorted(imported.keys() | wanted.keys()):
        found, needed = (a[name].shape if name in a else "absent" for a in (imported, wanted))
        if found != needed:
            raise UserError(
                f"The weights in {source} do not fit this network: {name} is {found} there and "
                f"{needed} here. {advice}"
            )
    return imported
