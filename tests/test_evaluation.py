"""`evaluate`, `score` and `compare`, and the official Cityscapes scorer as an oracle."""

import csv

import numpy as np
import pytest

from streetseg_jax.commands.evaluate import evaluate
from streetseg_jax.commands.score import score
from streetseg_jax.data import known
from streetseg_jax.data.sources import open_data
from streetseg_jax.evaluation.bootstrap import blocks_of
from streetseg_jax.evaluation.confusion import Confusion
from streetseg_jax.files import csv_bytes
from streetseg_jax.inference.options import Options
from tests.helpers import read_json, save, scene, streetseg, write_scenes


def test_scores_of_a_small_confusion_matrix():
    confusion = Confusion.of(
        np.array([0, 0, 0, 1, 255]), np.array([0, 0, 1, 1, 2]), np.ones(3, bool)
    )
    np.testing.assert_allclose(confusion.iou, [2 / 3, 1 / 2, np.nan])
    np.testing.assert_allclose(confusion.precision, [1, 1 / 2, np.nan])
    assert (confusion.pixel_accuracy, confusion.mean_class_accuracy) == pytest.approx(
        (3 / 4, 5 / 6)
    )


def test_iou_and_instance_iou_equal_the_official_scorer(tmp_path, monkeypatch):
    monkeypatch.setattr(np, "in1d", lambda a, b: np.isin(np.ravel(a), b), raising=False)
    from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as official
    from cityscapesscripts.helpers.labels import trainId2label

    table = [
        (trainId2label[i].name, trainId2label[i].id, trainId2label[i].color) for i in range(19)
    ]
    ours = known.CITYSCAPES
    assert table == list(zip(ours.names, known.CITYSCAPES_LABEL_IDS, ours.colours, strict=True))
    rng, truths, predictions = np.random.default_rng(0), [], []
    for i in range(4):
        ids = rng.integers(0, 34, (12, 16))
        numbered = (ids >= 24) & (rng.random(ids.shape) < 0.8)  # the others are crowds
        instances = np.where(numbered, ids * 1000 + rng.integers(0, 3, ids.shape), ids)
        ids, instances = (np.kron(a, np.ones((4, 4), int)) for a in (ids, instances))
        guess = np.where(rng.random(ids.shape) < 0.6, ids, rng.integers(0, 34, ids.shape))
        stem = f"val/ulm/ulm_00000{i}_000019"
        save(tmp_path / f"data/leftImg8bit/{stem}_leftImg8bit.png", scene(i).image)
        save(tmp_path / f"data/gtFine/{stem}_gtFine_instanceIds.png", instances.astype(np.uint16))
        truths.append(save(tmp_path / f"data/gtFine/{stem}_gtFine_labelIds.png", np.uint8(ids)))
        predictions.append(save(tmp_path / f"guess/{stem}_leftImg8bit.png", np.uint8(guess)))
    official.args.quiet, official.args.exportFile = True, str(tmp_path / "official.json")
    monkeypatch.setattr(official, "CSUPPORT", False)
    expected = official.evaluateImgLists(
        [*map(str, predictions)], [*map(str, truths)], official.args
    )
    metrics = score(tmp_path / "guess", tmp_path / "data", out=tmp_path / "out")
    assert metrics["mean_iou"] == pytest.approx(expected["averageScoreClasses"], abs=1e-9)
    assert metrics["mean_instance_iou"] == pytest.approx(
        expected["averageScoreInstClasses"], abs=1e-9
    )
    for row in metrics["classes"]:
        assert row["iou"] == pytest.approx(expected["classScores"][row["name"]], abs=1e-9)


def test_evaluate_equals_predict_then_score(sfn_run, scenes, tmp_path):
    assert streetseg("evaluate", "--model", sfn_run, "--data", scenes, "--out", tmp_path / "a") == 0
    assert streetseg("predict", scenes / "images/test", "--model", sfn_run, "--out", tmp_path) == 0
    direct, scored = (
        read_json(tmp_path / "a/metrics.json"),
        score(tmp_path, scenes, out=tmp_path / "b"),
    )
    assert direct["confusion"] == scored["confusion"] and direct["protocol"]["split"] == "test"
    assert direct["mean_iou"] > 0.4
    at_zero = next(p for p in direct["protected"]["curves"]["everywhere"] if p["bias"] == 0)
    assert at_zero["mean_iou"] == pytest.approx(direct["mean_iou"])
    for key in ("miss_rate", "false_alarms_per_frame", "precision"):
        assert at_zero[key] == pytest.approx(scored["protected"][key])


@pytest.mark.parametrize(
    "options",
    [{"flip": True}, {"scales": [1, 1.25]}, {"window": 40}, {"rule": "ml", "softening": 0.5}],
)
def test_options_change_the_scores_and_keep_them_sound(sfn_run, scenes, tmp_path, options):
    plain = read_json(sfn_run / "eval/metrics.json")
    metrics = evaluate(scenes, sfn_run, "val", tmp_path, Options(**options))
    assert metrics["confusion"] != plain["confusion"]
    assert metrics["pixel_accuracy"] > plain["pixel_accuracy"] - 0.1
    assert ("Location priors" in (tmp_path / "report.html").read_text()) == ("rule" in options)


def test_a_score_on_training_frames_is_marked(sfn_run, scenes, tmp_path):
    assert evaluate(scenes, sfn_run, "train", tmp_path)["protocol"]["frames_trained_on"] == 24
    assert "Not a held-out score" in (tmp_path / "report.html").read_text()


def test_other_classes_are_mapped_by_name_or_refused(sfn_run, tmp_path, capsys, refused):
    data = write_scenes(tmp_path / "data", train=0, val=6)
    table = (data / "classes.csv").read_text()
    renamed = table.replace("pedestrian", "Person").replace("tree", "vegetation")
    (data / "classes.csv").write_text(renamed)
    metrics = evaluate(data, sfn_run, out=tmp_path / "out")
    assert metrics["confusion"] == read_json(sfn_run / "eval/metrics.json")["confusion"]
    assert "Person -> pedestrian" in capsys.readouterr().out
    (data / "classes.csv").unlink()
    assert "--init" in refused("evaluate", "--model", sfn_run, "--data", data, "--out", tmp_path)


def test_names_stay_text(tmp_path):
    data = write_scenes(tmp_path / "data", val=1)
    table = (data / "classes.csv").read_text()
    (data / "classes.csv").write_text(table.replace("sky", "<script>sky"))
    for folder in ("images", "masks"):
        (data / folder / "val/f0.png").rename(data / folder / "val/<img onerror=x>.png")
    assert score(data / "masks/val", data, out=tmp_path / "out")["mean_iou"] == 1
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;script&gt;sky" in page and "<script" not in page and "<img onerror" not in page
    assert csv_bytes([["=1+1", -1]]) == b"'=1+1,-1\r\n"


def test_score_reads_camvids_own_colours_and_ours(tmp_path):
    official = known.CAMVID.palette.copy()
    official[8:10] = (64, 0, 128), (64, 64, 0)  # car and pedestrian
    for index, entry in enumerate(open_data("generated").split("val")):
        palette = official if index % 2 else known.CAMVID.palette
        save(tmp_path / f"{entry.name}.png", palette[entry.load().label])
    assert score(tmp_path, "generated", "val", tmp_path / "out")["mean_iou"] == 1


def test_blocks_hold_neighbours_of_one_sequence():
    names = [f"a_{i}" for i in range(5)] + [f"b_{i}" for i in range(4)]
    assert blocks_of(names).tolist() == [0, 0, 0, 1, 1, 2, 2, 2, 3]


def test_compare(sfn_run, sfn_copy, scnn_run, scenes, tmp_path, refused):
    arguments = "--data", scenes, "--out", tmp_path / "out"
    assert streetseg("compare", sfn_run, sfn_copy, scnn_run, *arguments, "--split", "val") == 0
    with (tmp_path / "out/compare.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["score"] == "mIoU"]
    assert [row["verdict"] for row in rows] == ["baseline", "within noise", "lower"]
    assert float(rows[0]["low"]) < float(rows[0]["value"]) < float(rows[0]["high"])
    assert "trained on" in refused("compare", sfn_run, sfn_copy, *arguments, "--split", "train")
    card = sfn_copy / "run.json"
    card.write_text(card.read_text().replace('"sky"', '"heaven"'))
    assert streetseg("compare", sfn_run, sfn_copy, *arguments) == 0  # on the ten that they share
    first, second = read_json(tmp_path / "out/compare.json").values()
    assert first["mean_iou"] == second["mean_iou"] and first["classes"][0]["iou"] is None
