"""Cards of earlier formats, read as today's. A new config key needs nothing here."""

import copy
from pathlib import Path
from typing import Any

from streetseg_jax.config import Request, resolve
from streetseg_jax.files import read_json
from streetseg_jax.settings import Settings, build_settings

FORMAT = 2


def _config_from_format_1(config: dict[str, Any]) -> dict[str, Any]:
    return copy.deepcopy(config)


def migrate(fields: dict[str, Any]) -> dict[str, Any]:
    """Without the format's number."""
    fields = dict(fields)
    if fields.pop("format") == 1:
        fields["config"] = _config_from_format_1(fields["config"])
    return fields


def format_1_settings(request: Request) -> Settings:
    """What a command meant under format 1, whose runs do not store the command itself."""
    released = read_json(Path(__file__).with_name("format1_configs.json"))[request.method]
    values = resolve(request, released["defaults"], released["presets"])[0]
    return build_settings(_config_from_format_1(dict(values)))
