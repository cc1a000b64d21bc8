"""Start a run from another model's weights, matching classes by name."""

from collections.abc import Collection

from streetseg_jax.card import Arrays, StoredModel
from streetseg_jax.config import Settings, load_config, to_settings
from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.errors import UserError

_NETWORK_KEYS = "network", "encoder", "block", "width", "grids", "dilations"


def adopt_network(settings: Settings, source: Settings, overridden: Collection[str]) -> Settings:
    """`settings` with the source's network, unless they choose a network of their own."""
    if not settings["method"] == source["method"] == "sfn":
        return settings
    model, default = settings["model"], to_settings(load_config("sfn"))["model"]
    if any(model[key] != default[key] or f"model.{key}" in overridden for key in _NETWORK_KEYS):
        return settings
    return settings | {"model": model | {key: source["model"][key] for key in _NETWORK_KEYS}}


def _class_axis(name: str) -> int | None:
    """The axis of a variable that runs over the classes, if it has one."""
    if name == "params/graph_classifier/Dense_0/kernel":
        return 0
    return -1 if name.startswith("params/classifier") else None


def transfer(source: StoredModel, fresh: Arrays, labels: LabelSpace, path: str) -> Arrays:
    """`fresh` with the source's values. Classes that the source lacks keep their fresh weights."""
    if source.onnx is not None:
        raise UserError(
            f"{path} is an ONNX file, whose batch norm is folded away, so it cannot be trained on. "
            "Give --init the run directory or a native export."
        )
    old = source.card.labels
    matched = {i: j for i, name in enumerate(labels.names) if (j := old.find(name)) is not None}
    weights = {}
    for name, array in fresh.items():
        stored, axis = source.weights.get(name), _class_axis(name)
        if stored is not None and axis is not None:
            merged = array.swapaxes(axis, 0).copy()
            if merged.shape[1:] == stored.swapaxes(axis, 0).shape[1:]:
                merged[list(matched)] = stored.swapaxes(axis, 0)[list(matched.values())]
                stored = merged.swapaxes(axis, 0).copy()
        if stored is None or stored.shape != array.shape:
            if "classifier" not in name:
                raise UserError(
                    f"{path} is another network than this config's: its {name} is "
                    f"{'absent' if stored is None else stored.shape}, not {array.shape}. "
                    "Leave the network out of the config, or use the source's: "
                    f"{source.card.config['model']}."
                )
            stored = array
        weights[name] = stored
    kept = [labels.names[i] for i in matched]
    new = [name for name in labels.names if name not in kept]
    print(f"From {path}: kept {', '.join(kept) or 'no class'}; new: {', '.join(new) or 'none'}.")
    return weights
