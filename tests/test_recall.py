"""Missed objects, decision rules and calibration."""

import numpy as np
import pytest
from PIL import Image

import streetseg_jax
from streetseg_jax import UserError
from streetseg_jax.data.dataset import Example
from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.data.mapping import ClassMapping
from streetseg_jax.data.media.images import resize_scores
from streetseg_jax.inference import decision
from streetseg_jax.inference.predictor import Predictor
from streetseg_jax.recall import calibration, rules
from streetseg_jax.recall.objects import Truth
from tests.helpers import read_json, save, scene, streetseg, write_scenes


def truth_of(label, instances, protected, boxes=None, names="abcdefghijk"):
    labels = LabelSpace.from_names(names).protecting(names[i] for i in protected)
    return Truth(Example("", label, label, instances, boxes), ClassMapping.between(labels, labels))


def test_boxes_count_people_by_a_quarter_and_excuse_their_cycles():
    predicted = np.zeros((360, 480), bool)
    boxes = [(1, 0, 0, 10, 20), (1, 20, 0, 30, 20), (1, 40, 0, 49, 11), (2, 60, 0, 80, 20)]
    boxes = np.array([*boxes, (0, 100, 0, 120, 20)], float)
    predicted[0:5, 0:10] = predicted[0:7, 20:27] = True  # 50 and 49 of 200 pixels
    predicted[0:10, 40:50] = predicted[0:10, 60:70] = predicted[0:10, 100:110] = True
    truth = truth_of(
        np.full((360, 480), 255, np.uint8), None, [1], boxes, ["car", "person", "bike"]
    )
    assert truth.missed(predicted) == [False, True]  # the third is too small to count
    assert [alarm.box[1].start for alarm in truth.false_alarms(predicted)] == [100]
    margin = np.where(predicted, -1.0, 1.0)
    assert [person.critical_bias(margin) for person in truth.objects] == [-1, 1]


def test_objects_misses_and_false_alarms():
    label, predicted = np.zeros((360, 480), np.uint8), np.zeros((360, 480), bool)
    label[0:10, 0:10] = label[20:30, 0:10] = label[40:47, 0:7] = 1  # the last is too small
    label[100:120, 0:20] = 255
    predicted[0:5, 0:10] = predicted[20:24, 0:30] = True  # half of one, under half of the other
    predicted[40:60, 0:10] = predicted[100:120, 0:20] = True  # on the small one, and on void
    predicted[200:205, 0:10] = predicted[220:227, 0:7] = True  # 50 and 49 pixels
    truth = truth_of(label, None, [1])
    assert truth.missed(predicted) == [False, True]
    assert [alarm.box[0].start for alarm in truth.false_alarms(predicted)] == [200]
    instances = np.where(np.arange(480) < 5, 1, 2) * (np.arange(360)[:, None] < 10)
    assert len(truth_of(label, instances, [1]).objects) == 3  # the third has no id: a crowd


@pytest.mark.parametrize("seed", range(4))
def test_one_pass_gives_what_each_bias_would(seed):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 2, (12, 16, 11)).astype(np.float32)
    logits[..., 9:] -= 3
    near, size = rules.hold_back(logits, (9, 10), rules.FOCUS["focused"]), (48, 64)
    candidates, truth = (
        decision.candidates(near, size, (9, 10)),
        truth_of(scene(seed).label, None, (9, 10)),
    )
    before = np.zeros(size, bool)
    for bias in (-1, 0, 2, 4, 7, 100):
        labels = decision.decide(near, size, (9, 10), bias)
        expected = (resize_scores(near, *size) + bias * (np.arange(11) > 8)).argmax(-1)
        np.testing.assert_array_equal(labels, expected)
        mask = labels > 8
        assert (mask >= before).all()
        assert truth.missed(mask) == [
            o.critical_bias(candidates.margin) >= bias for o in truth.objects
        ]
        assert truth.count_false_alarms(mask) == len(truth.false_alarms(mask))
        before = mask
    assert before.all()


def test_the_near_rule_holds_back_a_speck_and_not_a_person():
    logits = np.zeros((90, 120, 2), np.float32)
    logits[..., 0] = 2
    logits[40:47, 20:23, 1] = logits[40, 90, 1] = 3
    lowered = (logits - rules.hold_back(logits, [1], rules.FOCUS["near"]))[..., 1]
    assert not lowered[36:51, 14:29].any() and lowered[40, 90] > 5 and lowered[0, 0] == 6


def test_the_focused_rule_finds_a_faint_person_without_a_halo_or_a_speck():
    logits = np.zeros((90, 120, 2), np.float32)
    logits[..., 0] = 4
    logits[40:48, 20:23, 1], logits[40:48, 60:63, 1], logits[40, 90, 1] = 9, 3, 5
    found = rules.hold_back(logits, [1], rules.FOCUS["focused"]) @ [-1, 1] + 6 > 0
    assert found[40:48, 20:23].all() and found[41:47, 60:63].all() and found.sum() <= 48


def test_a_curve_serves_any_rate_and_may_wait_to_be_asked(sfn_copy, scenes, refused):
    with pytest.raises(UserError, match="needs a calibrated model"):
        streetseg_jax.load(sfn_copy, miss_rate=0.1)
    assert streetseg(*calibrate(sfn_copy, scenes, "--miss-rate", 0.2, "--on-request")) == 0
    assert streetseg_jax.load(sfn_copy, height=40).bias is None
    biases = [streetseg_jax.load(sfn_copy, miss_rate=rate).bias for rate in (0.05, 0.2, 0.4)]
    assert biases[0] > biases[1] > biases[2]
    with pytest.raises(UserError, match="reaches down to a miss rate of 0.04"):
        streetseg_jax.load(sfn_copy, miss_rate=0.01)


def test_the_decision_is_the_same_across_tiles_and_for_many_classes():
    logits = np.random.default_rng(0).normal(size=(9, 20, 40)).astype(np.float32)
    expected = resize_scores(logits, 300, 530).argmax(-1)
    assert (decision.decide(logits, (300, 530), (), 0) == expected).mean() > 0.9999


def test_the_likelihood_rule_divides_by_the_prior():
    counts = np.zeros((8, 8, 2))
    counts[..., 0] = 5
    assets = {"priors": rules.location_priors(counts, 10, 1)}

    def divisor(softening, **more):
        return np.exp(-rules.likelihood_bias(assets | more, softening))[0, 0]

    np.testing.assert_allclose(divisor(1), [0.5, 1e-5], 1e-3)
    np.testing.assert_allclose(divisor(0.9), [0.55, 0.1], 1e-3)
    np.testing.assert_allclose(divisor(0.9, class_weights=np.array([2, 30])), [1.1, 3], 1e-3)


@pytest.mark.parametrize("height, width", [(360, 480), (1024, 2048), (400, 1300)])
def test_the_prior_is_smoothed_alike_down_and_across_the_frame(height, width):
    counts = np.zeros((97, 129, 1))
    counts[48, 64] = 1e6
    prior = rules.location_priors(counts, 1, width / height)[..., 0]
    for axis, pixels in ((1, height), (0, width)):
        line = prior.sum(axis) / prior.sum()
        offsets = (np.arange(len(line)) - len(line) // 2) * pixels / len(line)
        assert np.sqrt(line @ offsets**2) == pytest.approx(40 / 2048 * width, rel=0.02)


def test_the_conformal_step_holds_its_rate_only_with_its_correction():
    rng, target, frames = np.random.default_rng(0), 0.1, 24

    def draw(count):  # objects of one frame are alike
        return [3 * rng.normal() + rng.normal(size=rng.integers(1, 4)) for _ in range(count)]

    future = draw(20_000)
    biases = np.concatenate(future)
    weights = np.concatenate([np.full(len(frame), 1 / len(frame)) for frame in future]) / 20_000

    def mean_risk(rate):
        found = [calibration.conformal_bias(draw(frames), rate) for _ in range(1500)]
        return np.mean([weights @ (biases >= bias) for bias in found])

    uncorrected = (frames * target + 1) / (frames + 1)  # asks only for mean loss <= target
    assert 0.06 < mean_risk(target) <= target < mean_risk(uncorrected) - 0.005


def test_too_few_frames_are_refused_with_the_number_needed():
    assert calibration.conformal_bias([[1.0]] * 19 + [[]], 0.05) > 1
    with pytest.raises(UserError, match="at least 19 frames"):
        calibration.conformal_bias([[1.0]] * 18 + [[]], 0.05)


def calibrate(model, scenes, *more):
    return "calibrate", "--model", model, "--data", scenes, "--split", "test", *more


def test_written_labels_meet_the_calibrated_rate(sfn_copy, scenes, tmp_path, monkeypatch):
    def miss_rate(*options):
        out = tmp_path / "out"
        assert (
            streetseg(
                "predict", scenes / "images/test", "--model", sfn_copy, "--out", out, *options
            )
            == 0
        )
        assert streetseg("score", "--predictions", out, "--data", scenes, "--out", out) == 0
        return read_json(out / "metrics.json")["protected"]["miss_rate"]

    plain, calls, logits = miss_rate(), [], Predictor.logits
    monkeypatch.setattr(Predictor, "logits", lambda *a: calls.append(1) or logits(*a))
    assert streetseg(*calibrate(sfn_copy, scenes, "--miss-rate", 0.05, "--plain")) == 0
    assert len(calls) == 24
    assert miss_rate() <= 0.05 < plain == miss_rate("--uncalibrated")
    first = streetseg_jax.load(sfn_copy).bias
    assert streetseg(*calibrate(sfn_copy, scenes, "--miss-rate", 0.05)) == 0
    assert streetseg_jax.load(sfn_copy).bias >= first
    for change in ({"height": 40}, {"rule": "ml"}, {"checkpoint": 175}, {"protect": ["car"]}):
        with pytest.raises(UserError, match="--uncalibrated"):
            streetseg_jax.load(sfn_copy, **change)
    assert streetseg("calibrate", "--model", sfn_copy, "--remove") == 0
    assert streetseg_jax.load(sfn_copy).bias is None


def test_a_failed_calibration_leaves_the_model_as_it_was(
    sfn_copy, scenes, tmp_path, refused, monkeypatch
):
    card = (sfn_copy / "run.json").read_bytes()
    assert "pedestrian, bicyclist" in refused(*calibrate(sfn_copy, scenes, "--protect", "cat"))
    assert "at least 99" in refused(*calibrate(sfn_copy, scenes, "--miss-rate", 0.01))
    assert "was trained on" in refused(*calibrate(sfn_copy, scenes, "--split", "train"))
    empty = write_scenes(tmp_path / "empty", val=0, test=1)
    save(empty / "masks/test/f1000.png", scene(0).label % 2)
    assert "no protected object" in refused(*calibrate(sfn_copy, empty))

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Predictor, "logits", interrupt)
    assert streetseg(*calibrate(sfn_copy, scenes)) == 130
    assert (sfn_copy / "run.json").read_bytes() == card


def test_probabilities_and_objects(sfn_run, tmp_path):
    example, out = scene(2001), tmp_path / "out"
    arguments = "--model", sfn_run, "--out", out, "--probabilities", "--objects", "--bias", 3
    assert streetseg("predict", save(tmp_path / "a.png", example.image), *arguments) == 0
    probabilities, plain = np.load(out / "probabilities/a.npy"), streetseg_jax.load(sfn_run)
    np.testing.assert_allclose(probabilities.sum(-1), 1, 1e-5)
    np.testing.assert_array_equal(probabilities.argmax(-1), plain.predict(example.image))
    found, labels = read_json(out / "objects/a.json"), np.asarray(Image.open(out / "labels/a.png"))
    assert found and sum(item["area"] for item in found) == (labels > 8).sum()
    for item in found:
        left, top, right, bottom = item["box"]
        assert plain.class_names.index(item["class"]) in labels[top:bottom, left:right]
        assert 0 < item["confidence"] <= 1
