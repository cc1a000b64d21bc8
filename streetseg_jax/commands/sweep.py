"""`sweep`: run the trials that a config declares, and rank them."""

import dataclasses
import os
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from streetseg_jax.config import differences
from streetseg_jax.data.sources import as_list, open_data
from streetseg_jax.errors import Interrupted, UserError
from streetseg_jax.files import (
    OutputFolder,
    PathLike,
    csv_bytes,
    json_bytes,
    read_json,
    write_durably,
)
from streetseg_jax.progress import text_table
from streetseg_jax.storage.run_directory import RunDirectory
from streetseg_jax.sweeps import processes, summary
from streetseg_jax.sweeps.trials import Trial, expand
from streetseg_jax.training.resuming import changes_from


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

    def state(self, trial: Trial) -> str:
        if self._metrics(trial).exists():
            return "finished"
        if self._failure(trial).exists():
            return "failed: " + self._failure(trial).read_text("utf-8")
        return "started" if (self.folder / trial.folder).exists() else "waiting"

    def open(self) -> None:
        """Refuse a folder that holds anything but this sweep, since finished trials are skipped."""
        data, record = self.training["data"], self.folder / "sweep.json"
        places = [os.path.realpath(d) if os.path.exists(d) else d for d in data]
        asked = self.training | {
            "sweep": self.name,
            "data": places if places[1:] else next(iter(places), None),
            "trust": None,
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
                changes += changes_from(run.card(), trial.config)
        if changes:
            listed = "\n  ".join(dict.fromkeys(changes))
            raise UserError(
                f"{self.folder} holds another sweep:\n  {listed}\nChoose another --workdir."
            )

    def _train(self, trial: Trial) -> None:
        from streetseg_jax.runs import train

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
                    settings = dataclasses.replace(
                        trained.card().config, predict=trial.config.settings.predict
                    )
                    trained.copy_to(run.path, settings, trial.config.request)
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
    data: PathLike | Sequence[PathLike] | None = None,
    minutes: float | None = None,
    init: PathLike | None = None,
    index: int | None = None,
    dry_run: bool = False,
    devices: Sequence[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    teacher: PathLike | None = None,
    trust: bool = False,
) -> list[summary.Row]:
    """Run what is not finished, or only trial `index`, and return the ranking."""
    if any(map(callable, [*as_list(data), *(overrides or {}).values()])):
        raise UserError("A sweep's trials are processes, so name your code as module:name.")
    sources = list(map(str, as_list(data)))
    trials = expand(config, name, overrides or {}, sources in ([], ["generated"]))
    training: dict[str, Any] = {"data": sources, "minutes": minutes, "trust": trust}
    training |= {"init": init and str(init), "teacher": teacher and str(teacher)}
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
    for source in sources if index is None and not teacher else []:
        # One message, instead of one a trial.
        open_data(source, trials[0].config.settings.data.args).split("train")
    job.open()
    if index is not None:
        job.run(trials[index])
        return job.summarize()
    flags = training | {"config": config, "sweep": name, "workdir": workdir}
    flags |= {"data": None, "trust": None}
    flags |= {f"config.{key}": value for key, value in (overrides or {}).items()}
    arguments = [
        "sweep",
        *["--trust"] * trust,
        *(f"--data={source}" for source in sources),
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
