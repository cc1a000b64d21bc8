"""Cards of earlier formats, read as today's. A new config key needs nothing here."""

from pathlib import Path
from typing import Any

from streetseg_jax.config import Request, resolve
from streetseg_jax.files import read_json
from streetseg_jax.settings import Settings, build_settings

FORMAT = 2


def migrate(fields: dict[str, Any]) -> dict[str, Any]:
    """Without the format's number. Format 2 only added fields, whose defaults are format 1's."""
    if fields["format"] not in (1, FORMAT):
        raise ValueError(f"there is no format {fields['format']}")
    return {name: value for name, value in fields.items() if name != "format"}


def format_1_settings(request: Request) -> Settings:
    """What a command meant under format 1, whose runs do not store the command itself."""
    released = read_json(Path(__file__).with_name("format1_configs.json"))[request.method]
    values = resolve(request, released["defaults"], released["presets"])[0]
    return build_settings(values)
