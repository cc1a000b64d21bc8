"""`sweep`: run the trials that a config declares, and rank them."""

import os
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from streetseg_jax.config import Settings, differences
from streetseg_jax.data.sources import open_data
from streetseg_jax.errors import Interrupted, UserError
from streetseg_jax.files import (
    OutputFolder,
    PathLike,
    csv_bytes,
    json_bytes,
    read_json,
    write_durably,
)
from streetseg_jax.methods.fine_tuning import adopt_network
from streetseg_jax.progress import text_table
from streetseg_jax.sweeps import processes, summary
from streetseg_jax.sweeps.trials import Trial, expand
from streetseg_jax.training.run_directory import RunDirectory


class _Sweep:
    def __init__(
        self, folder: Path, name: str, trials: list[Trial], training: dict[str, Any]
    ) -> None:
        self.folder, self.name, self.trials, self.training = folder, name, trials, training

    def _metrics(self, trial: Trial) -> Path:
        return self.folder / trial.folder / "eval" / "metrics.json"

    def _failure(self, trial: Trial) -> Path:
        return self.folder / f"{trial.folder}.failed"

    def _lock(self, name: object) -> filelock.BaseFileLock:
        return filelock.FileLock(self.folder / f".lock-{name}")

    def _settings(self, trial: Trial, run: RunDirectory) -> Settings:
        """The trial's settings as `run`, which holds its model, stores them."""
        if not self.training["init"]:
            return trial.settings
        return adopt_network(trial.settings, run.card().config, trial.overrides)

    def state(self, trial: Trial) -> str:
        if self._metrics(trial).exists():
            return "finished"
        if self._failure(trial).exists():
            return "failed: " + self._failure(trial).read_text("utf-8")
        return "started" if (self.folder / trial.folder).exists() else "waiting"

    def open(self) -> None:
        """Refuse a folder that holds anything but this sweep, since finished trials are skipped."""
        data, record = self.training["data"], self.folder / "sweep.json"
        asked = self.training | {
            "sweep": self.name,
            "data": os.path.realpath(data) if data and os.path.exists(data) else data,
        }
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._lock("summary"):
            if not record.exists():
                if any(self.folder.glob("[!.]*")):
                    raise UserError(
                        f"{self.folder} holds files but no sweep. Choose an empty --workdir."
                    )
                write_durably(record, json_bytes(asked))
        changes = differences(read_json(record), asked)
        for trial in self.trials:
            if (run := RunDirectory(self.folder / trial.folder)).exists():
                changes += [
                    line
                    for line in differences(run.card().config, self._settings(trial, run))
                    if "cache_mb" not in line
                ]
        if changes:
            listed = "\n  ".join(dict.fromkeys(changes))
            raise UserError(
                f"{self.folder} holds another sweep:\n  {listed}\nChoose another --workdir."
            )

    def _train(self, trial: Trial) -> None:
        from streetseg_jax.commands.train import train

        if self.state(trial) != "finished":
            print(f"Trial {trial.index}: {trial.describe()}", flush=True)
            train(
                trial.spec,
                workdir=self.folder / trial.folder,
                overrides=trial.overrides,
                **self.training,
            )

    def run(self, trial: Trial) -> None:
        """In this process. Trials that share a model take turns, and the first one trains it."""
        first, run = self.trials[trial.trains_as], RunDirectory(self.folder / trial.folder)
        self._failure(trial).unlink(missing_ok=True)
        try:
            with self._lock(first.index):
                self._train(first)
                if not run.exists():
                    trained = RunDirectory(self.folder / first.folder)
                    trained.copy_to(run.path, self._settings(trial, trained))
            with self._lock(trial.index):
                self._train(trial)
        except Interrupted:
            raise
        except Exception as error:
            write_durably(self._failure(trial), str(error).encode("utf-8", "replace"))
            raise
        finally:
            self.summarize()

    def ended(self, index: int, status: int) -> None:
        """Record a child that died without a word, as when it runs out of memory."""
        trial = self.trials[index]
        if status and not self._failure(trial).exists():
            reason = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            write_durably(self._failure(trial), f"The process ended: {reason}.".encode())

    def summarize(self) -> list[summary.Row]:
        with self._lock("summary"):
            states = [(trial.folder, self.state(trial)) for trial in self.trials]
            finished = [trial for trial in self.trials if self._metrics(trial).exists()]
            rows = summary.rank(
                self.trials, {t.index: read_json(self._metrics(t)) for t in finished}
            )
            out = OutputFolder(self.folder)
            out.write(
                "summary.csv", csv_bytes([*map(list, rows[:1]), *(list(r.values()) for r in rows)])
            )
            out.write("summary.html", summary.render_summary(self.name, rows, states))
        return rows


def sweep(
    name: str,
    workdir: PathLike,
    config: str = "sfn",
    data: PathLike | None = None,
    minutes: float | None = None,
    init: PathLike | None = None,
    index: int | None = None,
    dry_run: bool = False,
    devices: Sequence[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> list[summary.Row]:
    """Run what is not finished, or only trial `index`, and return the ranking."""
    trials = expand(config, name, overrides or {}, data in (None, "generated"))
    training = {"data": data and str(data), "minutes": minutes, "init": init and str(init)}
    job = _Sweep(Path(workdir), name, trials, training)
    if index is not None and not 0 <= index < len(trials):
        raise UserError(f"--index must be from 0 to {len(trials) - 1}, not {index}.")
    if dry_run:
        listed = [
            [t.index, t.describe(), "" if t.trains_as == t.index else t.trains_as, job.state(t)]
            for t in trials
            if index in (None, t.index)
        ]
        print(text_table(["index", "trial", "shares the model of", "state"], listed))
        return []
    if index is None:
        open_data(data or "generated").split("train")  # one message, instead of one a trial
    job.open()
    if index is not None:
        job.run(trials[index])
        return job.summarize()
    flags = training | {"config": config, "sweep": name, "workdir": workdir}
    flags |= {f"config.{key}": value for key, value in (overrides or {}).items()}
    arguments = [
        "sweep",
        *(f"--{key}={value}" for key, value in flags.items() if value is not None),
    ]
    left = [trial for trial in trials if job.state(trial) != "finished"]
    # Those that train go first, so that no device waits for another's model.
    left.sort(key=lambda trial: trial.trains_as != trial.index)
    processes.run_each(arguments, [trial.index for trial in left], devices, job.ended)
    rows = job.summarize()
    print(text_table(summary.HEADER, map(summary.as_text, rows)))
    print(f"Summary: {job.folder / 'summary.html'}")
    if failed := [f"{t.folder} {job.state(t)}" for t in trials if job.state(t) != "finished"]:
        raise UserError(
            f"{len(failed)} of {len(trials)} trials did not finish:\n" + "\n".join(failed)
        )
    return rows
