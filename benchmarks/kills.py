"""Kill a run again and again, every other time during a save, and compare it with a whole one."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from streetseg_jax import runtime
from streetseg_jax.storage.models import read_model
from streetseg_jax.storage.run_directory import RunDirectory

_SETTINGS = "model.encoder=tiny model.width=32 data.crop=48 train.checkpoint_every=10"


def rows(run: Path) -> list[tuple[int, float]]:
    lines = (run / "metrics.jsonl").read_text().splitlines()
    return [(row["step"], row["loss"]) for row in map(json.loads, lines)]


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--kills", type=int, default=20)
    kills, rng = arguments.parse_args().kills, random.Random(0)
    flags = [f"--config.{s}" for s in (*_SETTINGS.split(), f"train.steps={10 * kills + 20}")]

    def start(run: Path) -> subprocess.Popen[bytes]:
        command, environment = runtime.own_command("train", "--workdir", run, *flags)
        return subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)

    def modified(path: Path) -> float:
        try:
            return path.stat().st_mtime
        except FileNotFoundError:
            return 0

    with tempfile.TemporaryDirectory() as folder:
        whole, run, in_save = Path(folder, "whole"), RunDirectory(Path(folder, "killed")), 0
        partial = run.checkpoints.folder / "partial"
        start(whole).wait()
        for number in range(kills):
            began, process = time.time(), start(run.path)
            while modified(partial if number % 2 else run.metrics_file) < began:
                if process.poll() is not None:
                    sys.exit("The run ended before it was killed.")
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.1 if number % 2 else 3))
            process.kill()
            process.wait()
            in_save += modified(partial) > began
        start(run.path).wait()
        np.testing.assert_equal(read_model(run.path).weights, read_model(whole).weights)
        np.testing.assert_equal(rows(run.path), rows(whole))
    print(f"{kills} kills, {in_save} during a save: the weights and the metrics are equal.")


if __name__ == "__main__":
    main()
