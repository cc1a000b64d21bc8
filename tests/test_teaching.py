"""Several data sets, teachers, boxes, `prelabel` and `adapt`."""

import shutil

import jax
import numpy as np
import pytest
from pycocotools.coco import COCO

import streetseg_jax
from streetseg_jax import losses
from streetseg_jax.commands.prelabel import prelabel
from streetseg_jax.config import load_config
from streetseg_jax.data.audit import thumbnail_of
from streetseg_jax.data.augment.crops import CropSampler
from streetseg_jax.data.known import CAMVID
from streetseg_jax.data.labels import VOID, LabelSpace
from streetseg_jax.data.mapping import ClassMapping
from streetseg_jax.data.sources import open_data
from streetseg_jax.data.training_data import read_training_data
from streetseg_jax.inference.predictor import Predictor
from streetseg_jax.methods.patches import PatchFeatures
from streetseg_jax.settings import Augmentation, Data
from streetseg_jax.storage.models import read_model
from streetseg_jax.teaching.boxes import taught_label
from streetseg_jax.teaching.picking import Candidate, Pool
from tests.helpers import TINY_SFN, flags, metric_rows, read_json, save, scene, streetseg


def test_a_class_that_a_set_does_not_label_is_not_punished_there():
    logits, labels = np.random.default_rng(0).normal(size=(2, 1, 4)), np.array([[0], [2]])
    known = np.array([[True, True, False, False], [False, True, True, False]])

    def gradient(background):
        def loss(x):
            return losses.cross_entropy(losses.within_known(x, known, background), labels)

        return np.sign(jax.grad(loss)(logits)[:, 0]).tolist()

    assert gradient(None) == [[-1, 1, 0, 0], [0, 1, -1, 0]]
    assert gradient(0) == [[-1, 1, -1, -1], [1, 1, -1, 0]]  # background may be any of those


def test_sets_join_by_name_and_are_drawn_by_their_shares(scenes, tmp_path):
    for i in range(4):
        save(tmp_path / f"images/{i}.png", scene(i).image)
        save(tmp_path / f"masks/{i}.png", np.uint8(scene(i).label == 9))
    (tmp_path / "classes.csv").write_text("1,Person\n0,tram")
    data = read_training_data(Data(shares=(1, 3)), [open_data(scenes), open_data(tmp_path)])
    assert data.labels.names == (*CAMVID.names, "tram")
    assert set(data.parts[1].frames[0].label.flat) == {9, 11}
    sample = data.mixed([lambda _, i=i: {"set": i} for i in (0, 1)], 0)
    drawn = [sample(position) for position in range(400)]
    assert 0.68 < np.mean([s["set"] for s in drawn]) < 0.82
    assert {(s["set"], s["known"].sum()) for s in drawn} == {(0, 11), (1, 2)}


def test_boxes_correct_a_teacher():
    logits = np.zeros((40, 60, 11), np.float32)
    logits[..., 3] = 6
    logits[:10, 30:40, 9] = logits[20:30, 30:40, 8] = logits[20:30, 45:55, 8] = 12
    logits[35:, :, 4] = 6
    boxes = np.array([[0, 5, 5, 15, 25], [1, 45, 20, 55, 30]], float)
    mapping = ClassMapping.between(CAMVID, LabelSpace.from_names(["rider", "truck"]))
    label = taught_label(logits, (40, 60), boxes, mapping)
    assert 0.4 < (label[5:25, 5:15] == 10).mean() < 0.55 and label[15, 10] == 10
    assert (label[5, 35], label[25, 35], label[25, 50], label[38, 0]) == (3, VOID, 8, VOID)
    assert taught_label(logits, (40, 60), None, mapping)[5, 35] == 9


def test_a_teacher_labels_each_photo_once_across_an_interruption(
    sfn_run, scenes, boxed, tmp_path, monkeypatch, capsys
):
    for seed in range(7000, 7006):
        save(tmp_path / f"bare/{seed}.png", scene(seed).image)
    logits, seen = Predictor.logits, []

    def counted(self, rgb):
        if self.card.step == 200:  # the teacher
            seen.append(rgb.tobytes())
            if len(seen) == 5:
                raise KeyboardInterrupt
        return logits(self, rgb)

    monkeypatch.setattr(Predictor, "logits", counted)
    data = "--data", scenes, "--data", boxed, "--data", tmp_path / "bare", "--teacher", sfn_run
    command = "train", *data, "--workdir", tmp_path / "run", *flags(TINY_SFN)
    assert [streetseg(*command) for _ in range(3)] == [130, 0, 0]
    assert len(seen) - 1 == len(set(seen)) == 8 + 6
    assert "model-labelled" in capsys.readouterr().out
    assert read_json(tmp_path / "run/eval-2-boxed/metrics.json")["protected"]["by_boxes"]


def test_cached_patches_follow_each_crop(scenes, monkeypatch, tmp_path):
    def places(self, frame):
        return np.stack(np.meshgrid(np.arange(12), np.arange(16), indexing="ij"), -1) * 4 + 2.0

    monkeypatch.setenv("STREETSEG_CACHE", str(tmp_path))
    monkeypatch.setattr(PatchFeatures, "__call__", places)
    monkeypatch.setattr("streetseg_jax.methods.patches._PIXELS", 4)
    ramp = np.dstack([*np.indices((48, 64)), np.zeros((48, 64))]).astype(np.uint8)
    pairs = [(ramp, np.uint8(ramp[..., 0] > 9))]
    data = read_training_data(Data(), [streetseg_jax.Dataset.from_arrays("ab", train=pairs)])
    sampler = CropSampler(
        data.frames, data.survey, data.labels, 48, 32, Augmentation(0.8, 1.5, True), 0
    )
    sampler.guide = PatchFeatures("dinov2_tiny", {"projection_kernel": np.ones(1)}).guide(sampler)
    for sample in map(sampler, range(10)):
        carried = np.einsum("ih,jw,hwc->ijc", sample["rows"], sample["columns"], sample["patches"])
        shown = sample["image"][..., :2].reshape(4, 8, 4, 8, 2).mean((1, 3)) + 0.5
        np.testing.assert_allclose(carried, shown, atol=0.7)


def test_the_guided_network_trains_and_exports(scenes, tmp_path):
    settings = {k: v for k, v in TINY_SFN.items() if k not in ("model.block", "model.grids")}
    command = "train", "--config", "sfn:accurate", "--data", scenes, "--workdir", tmp_path / "run"
    assert streetseg(*command, *flags(settings), "--config.model.backbone=dinov2_tiny") == 0
    losses = [loss for _, loss in metric_rows(tmp_path / "run")]
    assert losses[-1] < losses[0]
    assert streetseg("export", "--model", tmp_path / "run", "--out", tmp_path / "m") == 0


def test_the_pool_keeps_the_best_and_no_near_duplicates():
    pool = Pool(3)
    for step in range(100):
        pool.offer(Candidate(step % 10 + step / 1000, thumbnail_of(scene(step % 10).image), step))
        assert len(pool._kept) < 9
    assert [candidate.content for candidate in pool.best()] == [99, 98, 97]


@pytest.mark.parametrize("form", ["masks", "cvat", "labelme", "coco"])
def test_prelabels_read_back_as_they_were_written(sfn_run, tmp_path, form, refused):
    for seed in (0, 1, 2, 3):
        save(tmp_path / f"in/{seed}.png", scene(seed % 3, 180, 240).image)
    for _ in range(2):
        out = prelabel([tmp_path / "in"], tmp_path / "out", sfn_run, 4, form)
    dataset, model = open_data(out), streetseg_jax.load(sfn_run)
    assert dataset.labels.names == model.class_names and len(dataset.split("all")) == 3
    for entry in dataset.split("all"):
        assert (
            entry.load().label == model.predict(tmp_path / f"in/{entry.image.stem}.png")
        ).mean() > 0.98
    if form == "coco":
        oracle = COCO(out / "annotations/instances_default.json")
        assert sum(oracle.annToMask(a).sum() for a in oracle.anns.values()) == 3 * 180 * 240
    with dataset.split("all")[0].image.open("ab") as file:
        file.write(b"corrected")
    assert "corrections" in refused("prelabel", tmp_path / "in", "--out", out, "--overwrite")


def test_adapt_learns_from_a_teacher_and_resumes(sfn_run, scenes, tmp_path, capsys, refused):
    weak = "train", "--data", scenes, "--workdir", tmp_path / "weak", *flags(TINY_SFN)
    assert streetseg(*weak) == 0
    models = "--model", tmp_path / "weak", "--teacher", sfn_run, "--workdir", tmp_path / "run"
    command = "adapt", scenes / "images/test", *models, "--minutes", 0.2
    command += ("--config.optimizer.learning_rate=4e-3", "--config.optimizer.kind=adamw")
    assert streetseg(*command) == 0
    scores, rows = read_json(tmp_path / "run/eval/agreement.json"), metric_rows(tmp_path / "run")
    assert scores["after"]["pixels"] > scores["before"]["pixels"]
    assert "accura" not in (tmp_path / "run/eval/report.html").read_text().split("base64")[0]
    shutil.rmtree(tmp_path / f"run/checkpoints/{len(rows)}")
    assert streetseg(*command) == 0 and "Resuming from step" in capsys.readouterr().out
    assert metric_rows(tmp_path / "run")[: len(rows) - 1][:5] == rows[:5]
    assert "footage changed" in refused("adapt", scenes / "images/val", *command[2:])


def test_the_recipes_of_the_packaged_models_load():
    for name, spec in (("bundled", "sfn:taught"), ("accurate", "sfn:accurate,second_round")):
        card = read_model(name).card
        assert card.config.model == load_config(spec).settings.model
        assert card.labels.names == CAMVID.names and card.calibration.on_request
