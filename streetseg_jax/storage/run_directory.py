"""The files of a run directory."""

import contextlib
import dataclasses
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import safetensors
import safetensors.numpy

from streetseg_jax.arrays import Arrays
from streetseg_jax.config import Request
from streetseg_jax.errors import UserError
from streetseg_jax.files import json_bytes, read_json, write_durably
from streetseg_jax.settings import Settings
from streetseg_jax.storage.card import Calibration, Card, StoredModel
from streetseg_jax.storage.checkpoints import Checkpoints

_LOCK = ".lock"


class RunDirectory:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.card_file = self.path / "run.json"
        self.assets_file = self.path / "assets.safetensors"
        self.metrics_file = self.path / "metrics.jsonl"
        self.checkpoints = Checkpoints(self.path / "checkpoints")

    def exists(self) -> bool:
        return self.card_file.is_file()

    def check_unused(self) -> None:
        """Refuse to start a run among somebody's files."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file. Give --workdir a folder.")
        names = {p.name for p in self.path.glob("[!.]*")}
        if (self.path / _LOCK).exists():
            names.discard(self.assets_file.name)  # left by a start that was killed
        if names:
            raise UserError(f"{self.path} holds files but no run. Choose an empty --workdir.")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The only writer, until the block ends or the process dies."""
        import filelock

        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / _LOCK)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout as error:
            raise UserError(
                f"Another process is training or calibrating in {self.path}. "
                "Wait, or choose another --workdir."
            ) from error
        try:
            yield
        finally:
            lock.release()

    def create(self, card: Card, assets: Arrays) -> None:
        write_durably(self.assets_file, safetensors.numpy.save(assets))
        self.write_card(card)

    def copy_to(self, target: Path, config: Settings, request: Request) -> None:
        """The same training under another config. Checkpoints never change, so they are linked."""

        def link(source: str, copy: str) -> None:
            try:
                os.link(source, copy)
            except OSError:  # some file systems have no links
                shutil.copyfile(source, copy)

        partial = RunDirectory(target.with_name(f".{target.name}.partial"))
        shutil.rmtree(partial.path, ignore_errors=True)
        shutil.copytree(self.checkpoints.folder, partial.checkpoints.folder, copy_function=link)
        link(str(self.assets_file), str(partial.assets_file))
        shutil.copyfile(self.metrics_file, partial.metrics_file)
        card = self.card()
        started = dataclasses.replace(card.started, request=request)
        partial.write_card(
            dataclasses.replace(card, config=config, started=started, calibration=None)
        )
        partial.path.rename(target)

    def write_card(self, card: Card) -> None:
        write_durably(self.card_file, json_bytes(card.to_json()))

    def card(self) -> Card:
        if not self.exists():
            raise UserError(f"{self.path} is not a run directory: it has no run.json.")
        return Card.from_json(read_json(self.card_file), self.card_file)

    def set_calibration(self, calibration: Calibration | None) -> None:
        self.write_card(dataclasses.replace(self.card(), calibration=calibration))

    def assets(self) -> Arrays:
        try:
            return safetensors.numpy.load(self.assets_file.read_bytes())
        except (OSError, safetensors.SafetensorError) as error:
            raise UserError(f"Cannot read {self.assets_file}: {error}") from error

    def model(self, checkpoint: str | int = "latest") -> StoredModel:
        """The model at `latest`, `best` or a step."""
        card, steps = self.card(), self.checkpoints.steps()
        if checkpoint == "latest":
            record, items = self.checkpoints.restore_latest(["weights"])
        else:
            step = self.checkpoints.best() if checkpoint == "best" else checkpoint
            if str(step) not in map(str, steps):
                raise UserError(
                    f"{self.path} has no checkpoint '{checkpoint}'. It has the steps {steps}; "
                    "'best' needs one that was scored on val."
                )
            record, items = self.checkpoints.restore(int(str(step)), ["weights"])
        card = dataclasses.replace(card, step=record.step)
        return StoredModel(card, items["weights"], self.assets())
