"""Expand a config's sweep into trials."""

import dataclasses
import itertools
import re
from collections.abc import Mapping
from typing import Any

from streetseg_jax.config import Config, ConfigFile, load_config, split_spec
from streetseg_jax.errors import UserError, unknown
from streetseg_jax.settings import Predict


@dataclasses.dataclass(frozen=True)
class Trial:
    index: int
    changes: dict[str, Any]  # as the sweep declares them
    spec: str  # the config with its presets
    overrides: dict[str, Any]
    config: Config
    trains_as: int  # the first trial that differs from this one only after training

    def describe(self, with_seed: bool = True) -> str:
        parts = [
            str(value) if key == "presets" else f"{key}={value}"
            for key, value in self.changes.items()
            if with_seed or key != "seed"
        ]
        return " ".join(filter(None, parts)) or "default"

    @property
    def folder(self) -> str:
        return f"{self.index:03d}-" + re.sub(r"[^\w.=-]+", "_", self.describe())[:80]


def _declared(sweep: Any) -> list[dict[str, Any]]:
    if isinstance(sweep, Mapping) and all(
        isinstance(v, list | tuple | range) for v in sweep.values()
    ):
        sweep = [
            dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values())
        ]
    if (
        not isinstance(sweep, list | tuple)
        or not sweep
        or not all(isinstance(t, Mapping) for t in sweep)
    ):
        raise UserError(
            "A sweep is a dictionary from keys to lists of values, or a list of dictionaries."
        )
    return [dict(trial) for trial in sweep]


def expand(config: str, name: str, overrides: Mapping[str, Any], generated: bool) -> list[Trial]:
    """Every trial, with its config checked. A trial's own values win over `overrides`."""
    path, presets = split_spec(config)
    file = ConfigFile.read(path)
    sweeps = {**file.packaged().sweeps, **file.sweeps}
    if name not in sweeps:
        raise unknown("sweep", name, sweeps)
    trials: list[Trial] = []
    first: dict[str, int] = {}
    for index, changes in enumerate(_declared(sweeps[name])):
        own = {**overrides, **changes}
        spec = f"{path}:{','.join([*presets, own.pop('presets', '')])}"
        loaded = load_config(spec, own, generated)
        if loaded.settings.data.train_on_val:
            raise UserError(
                "A sweep ranks on val, so it cannot train on it. Set data.train_on_val=False."
            )
        trains_as = first.setdefault(
            repr(dataclasses.replace(loaded.settings, predict=Predict())), index
        )
        trials.append(Trial(index, changes, spec, own, loaded, trains_as))
    return trials
