"""Sweeps: shared models, failed trials, job arrays and the summary."""

import csv
import statistics

import pytest

from tests.helpers import TINY_SFN, flags, read_json, spawn, streetseg

CONFIG = """
from ml_collections import ConfigDict

def get_config():
    return ConfigDict({"method": "sfn"})

SWEEPS = {
    "mixed": [
        {"model.encoder": "unknown"},
        {"seed": 0},
        {"seed": 1},
        {"seed": 0, "predict.rule": "ml"},
    ],
    "grid": {"loss.dice": [0, 1, 2], "seed": [0, 1]},
}
"""


@pytest.fixture
def sweep(scenes, tmp_path):
    (tmp_path / "mine.py").write_text(CONFIG)
    places = "--config", tmp_path / "mine.py", "--data", scenes, "--workdir", tmp_path / "sweep"
    return "sweep", *places, *flags(TINY_SFN | {"train.steps": 2}), "--sweep"


def test_a_dry_run_lists_the_grid(sweep, tmp_path, capsys, refused):
    assert streetseg(*sweep, "grid", "--dry-run") == 0
    assert capsys.readouterr().out.count("waiting") == 6 and not (tmp_path / "sweep").exists()
    assert "0 to 5" in refused(*sweep, "grid", "--index", 6)


def test_a_reader_that_leaves_early_is_no_error(sweep):
    process = spawn(*sweep, "grid", "--dry-run")
    process.stdout.close()
    assert process.wait(60) == 141


def test_a_sweep_from_a_model_takes_its_network(sweep, sfn_run, tmp_path):
    words = [word for word in sweep if not str(word).startswith("--config.model.")]
    for _ in range(2):
        assert streetseg(*words, "mixed", "--index", 3, "--init", sfn_run) == 0
    cards = [read_json(path) for path in tmp_path.glob("sweep/*/run.json")]
    assert [card["config"]["model"]["encoder"] for card in cards] == ["tiny", "tiny"]


def test_a_sweep_goes_on_past_a_failure_and_skips_what_is_finished(sweep, tmp_path, refused):
    folder = tmp_path / "sweep"
    assert [streetseg(*sweep, "mixed", "--index", index) for index in (3, 2)] == [0, 0]
    first, second, shared = (next(folder.glob(f"00{i}-*")) for i in (1, 2, 3))
    assert (first / "metrics.jsonl").read_bytes() == (shared / "metrics.jsonl").read_bytes()
    assert read_json(shared / "eval/metrics.json")["protocol"]["rule"] == "ml"
    (second / "eval/metrics.json").unlink()
    written = (first / "eval/metrics.json").stat().st_mtime_ns
    assert "Unknown encoder" in refused(*sweep, "mixed")
    assert (first / "eval/metrics.json").stat().st_mtime_ns == written
    with (folder / "summary.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert float(rows[0]["mIoU"]) >= float(rows[1]["mIoU"]) and len(rows) == 2
    row = next(row for row in rows if row["runs"] == "2")
    scores = [100 * read_json(run / "eval/metrics.json")["mean_iou"] for run in (first, second)]
    assert float(row["mIoU"]) == pytest.approx(statistics.mean(scores))
    assert float(row["mIoU deviation"]) == pytest.approx(statistics.stdev(scores))
    assert "failed" in (folder / "summary.html").read_text()
    assert "another sweep" in refused(*sweep, "grid")
