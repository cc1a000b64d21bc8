"""Whether a command is the one that started a run."""

import contextlib
import dataclasses
from collections.abc import Sequence

from streetseg_jax.config import Config, Request, changed_settings, differences
from streetseg_jax.errors import UserError
from streetseg_jax.settings import DenseSettings, Settings, outside_code
from streetseg_jax.storage.card import Card, Start
from streetseg_jax.storage.migrations import format_1_settings
from streetseg_jax.storage.run_directory import RunDirectory
from streetseg_jax.training.fine_tuning import adopt_network


def changes_from(card: Card, config: Config) -> list[str]:
    """How a config differs from a run's. It does not if only defaults or presets have changed."""

    def changes(settings: Settings) -> list[str]:
        if card.started.init:
            settings = adopt_network(settings, card.config, config.given)
        return changed_settings(card.config, settings)

    if card.started.request is None:
        with contextlib.suppress(UserError):  # a key or a preset that came later
            if not changes(format_1_settings(config.request)):
                return []
    elif not differences(*(_stated(r) for r in (card.started.request, config.request))):
        return []
    return changes(config.settings)


def _stated(request: Request) -> dict[str, object]:
    fields = dataclasses.asdict(request)
    return {**fields.pop("values"), **fields.pop("overrides"), "request": repr(fields)}


def resumed_settings(card: Card, config: Config) -> Settings:
    """The stored settings, with this command's objects and cache size."""
    stored, asked = card.config, config.settings
    data = dataclasses.replace(stored.data, cache_mb=asked.data.cache_mb)
    own = {name: name for name in outside_code(asked)}  # equal as text, but holding the objects
    loss = dataclasses.replace(stored.loss, kind=own.get(stored.loss.kind, stored.loss.kind))
    if not isinstance(stored, DenseSettings):
        return dataclasses.replace(stored, data=data)
    network, encoder = (
        own.get(name, name) for name in (stored.model.network, stored.model.encoder)
    )
    model = dataclasses.replace(stored.model, network=network, encoder=encoder)
    return dataclasses.replace(stored, data=data, loss=loss, model=model)


def changed_flags(old: Start, new: Start) -> list[str]:
    flags = ({k: getattr(s, k) for k in ("minutes", "init", "teacher")} for s in (old, new))
    return differences(*flags)


def refuse_changes(run: RunDirectory, changes: Sequence[str]) -> None:
    if changes:
        raise UserError(
            f"{run.path} holds a run with other settings or data:\n  "
            + "\n  ".join(changes)
            + "\nRepeat the first command to resume it, or choose another --workdir."
        )
