"""The superpixel method's parts, and the whole of it on generated scenes."""

import itertools
import json
import shutil

import jax
import numpy as np
import pytest

import streetseg_jax
from streetseg_jax.data.known import CAMVID
from streetseg_jax.data.sources import open_data
from streetseg_jax.data.survey import FrameCache, survey
from streetseg_jax.models.superpixel_cnn import AlexNetSuperpixelCNN, MaskedSuperpixelCNN
from streetseg_jax.models.superpixel_masks import move_at_random
from streetseg_jax.models.variables import initialize, nested
from streetseg_jax.superpixels import energy, graph_cut, handcrafted, retrieval, segments, tiers
from streetseg_jax.superpixels.sampling import SuperpixelSet
from tests.helpers import TINY_SCNN, flags, read_json, scene, streetseg, write_scenes
from tests.test_models import write_caffemodel


def random_energy(seed):
    rng = np.random.default_rng(seed)
    edges = np.array([e for e in itertools.combinations(range(7), 2) if rng.random() < 0.5])
    counts = rng.integers(0, 50, (4, 4)) ** 2
    kind = ("literal", "decreasing", "hard")[seed % 3]
    scores = rng.dirichlet(np.ones(4) / 2, 7)
    return energy.soft_restricted(scores, edges, counts + counts.T, rng.uniform(0.02, 0.3), kind)


def best_by_brute_force(model, labels, pair):
    choices = [pair if label in pair else [label] for label in labels]
    return min(model(np.array(trial)) for trial in itertools.product(*choices))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("maxflow", [True, False])
def test_each_swap_is_optimal_and_the_result_is_a_local_minimum(seed, maxflow, monkeypatch):
    monkeypatch.setattr("streetseg_jax.superpixels.min_cut.has_maxflow", lambda: maxflow)
    model, labels = random_energy(seed), np.random.default_rng(seed).integers(0, 4, 7)
    final = graph_cut.minimize(model)
    assert model(final) <= model(model.unary.argmin(1))
    for pair in itertools.combinations(range(4), 2):
        moved = graph_cut.best_swap(model, labels, *pair)
        assert model(moved) == pytest.approx(best_by_brute_force(model, labels, pair))
        assert model(moved) <= model(labels) + 1e-12
        assert model(final) == pytest.approx(best_by_brute_force(model, final, pair))
        labels = moved


def test_edge_weights():
    scores, edges = np.array([[1.0, 0], [1, 0], [0, 1]]), np.array([[0, 1], [1, 2]])
    for kind, expected in {"literal": [0, 2], "decreasing": [1, 0], "hard": [1, 1]}.items():
        assert energy.edge_weights(scores, edges, kind).tolist() == expected


def test_neighbours_labels_and_their_pairs():
    ids = np.array([[0, 0, 1, 1], [2, 2, 3, 3], [2, 2, 3, 3]])
    label = np.array([[0, 0, 1, 1], [1, 1, 255, 255], [1, 0, 255, 0]], np.uint8)
    edges, labels = segments.adjacent_pairs(ids), segments.majority_labels(ids, label, 2)
    assert edges.tolist() == [[0, 1], [0, 2], [1, 3], [2, 3]] and labels.tolist() == [0, 1, 1, 2]
    assert energy.count_pairs(labels, edges, 2).tolist() == [[0, 2], [2, 0]]


def test_the_cache_notices_a_changed_image_or_setting(tmp_path, monkeypatch):
    monkeypatch.setenv("STREETSEG_CACHE", str(tmp_path))
    calls, slic = [], segments.slic
    monkeypatch.setattr(segments, "slic", lambda *a: calls.append(a) or slic(*a))
    rgb, changed = scene(0).image, scene(0).image.copy()
    changed[0, 0] += 1
    first = segments.SegmentCache(20)(rgb, [9])
    np.testing.assert_array_equal(segments.SegmentCache(20.0)(rgb, [9]), first)
    assert len(calls) == 1
    for image, count, compactness in ((changed, 9, 20), (rgb, 10, 20), (rgb, 9, 10)):
        segments.SegmentCache(compactness)(image, [count])
    segments.SegmentCache(20, smallest=0.2)(rgb, [9])
    assert len(calls) == 5


def test_small_superpixels_join_a_neighbour():
    loose, strict = (segments.slic(scene(0).image, 40, 5, smallest) for smallest in (0.05, 0.6))
    assert loose.max() > strict.max()


def test_hierarchical_augmentation_multiplies_only_the_rare_classes(scenes):
    assert tiers.tiers_of(np.array([0.01, 0.5, 0.05, 0.01]), [0]).tolist() == [0, 1, 2, 3, 0]
    frames = FrameCache(open_data(scenes).split("train")[:2], 10)
    found = survey(frames, CAMVID)
    majority = tiers.majority_classes(CAMVID, found.shares, [])
    before, after = SuperpixelSet(
        frames, found, tiers.views("hierarchical", 150), majority, segments.SegmentCache(20)
    ).histograms()
    assert (after[majority] == before[majority]).all() and after[9] > 4 * before[9] > 0


@pytest.mark.parametrize("draw", [(0, 0), (0.5, 0.3), (0.999, 0.999)])
def test_a_moved_superpixel_stays_whole(draw):
    mask = np.zeros((8, 9), bool)
    mask[2:5, 4:6] = True
    rows, columns = np.nonzero(move_at_random(mask, mask, np.array(draw)))
    assert (len(rows), np.ptp(rows), np.ptp(columns)) == (6, 2, 1)
    assert (rows[0], columns[0]) == (int(draw[0] * 6), int(draw[1] * 8))


def boxed_superpixels(seed):
    """A network's inputs, for boxes of every size that lie anywhere, the frame's edges included."""
    rng = np.random.default_rng(seed)
    sides = [1, 2, 20, 30, 33, 36, 38, 40, 42, 60, 78, 80, 82, 84, 86, 150, 256]
    ids = np.zeros((1, len(sides), 256, 256), np.uint16)
    for layer, side in zip(ids[0], sides, strict=True):
        top, left = rng.integers(-40, 297 - side, 2).clip(0, 256 - side)
        layer[top : top + side, left : left + side] = 1
    picks = np.int32([[(which, 1) for which in rng.permutation(len(sides))]])
    rgb = rng.integers(0, 256, (1, 256, 256, 3)).astype(np.float32)
    return rgb, ids, picks, rng.random(picks.shape, np.float32)


@pytest.mark.parametrize("priors", [True, False])
def test_alexnet_on_windows_equals_alexnet_on_whole_frames(priors):
    networks = [AlexNetSuperpixelCNN(5, 16, priors, windowed) for windowed in (False, True)]
    variables = nested(initialize(networks[0], 0, *boxed_superpixels(0)))
    whole, windowed = (jax.jit(network.apply) for network in networks)
    for seed in range(2):
        expected = whole(variables, *boxed_superpixels(seed))
        found = windowed(variables, *boxed_superpixels(seed))
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.ptp(expected))


@pytest.mark.parametrize("priors", [True, False])
def test_the_masked_form_sees_its_superpixel_and_its_place_and_nothing_else(priors):
    rgb, ids, _, draws = boxed_superpixels(0)
    ids, draws = np.zeros_like(ids[:, :1]), draws[:, :1]
    ids[..., 10:40, 230:250], ids[..., 10:25, 230:240] = 1, 2
    network, picks = MaskedSuperpixelCNN(5, 16, priors), np.int32([[(0, 1)]])
    variables, apply = (
        nested(initialize(network, 0, rgb, ids, picks, draws)),
        jax.jit(network.apply),
    )

    def scores(rgb, ids):
        return np.asarray(apply(variables, rgb, ids, picks, draws))

    inside, before = ids[:, 0, ..., None] == 1, scores(rgb, ids)
    np.testing.assert_array_equal(scores(np.where(inside, rgb, 255 - rgb), ids), before)
    assert not np.allclose(scores(np.where(inside, 255 - rgb, rgb), ids), before)
    moved = scores(np.roll(rgb, (90, -70), (1, 2)), np.roll(ids, (90, -70), (2, 3)))
    assert np.allclose(moved, before) != priors


def test_shaking_acts_in_training_and_not_in_prediction():
    inputs, key = boxed_superpixels(0), jax.random.key(0)
    still, shaken = (MaskedSuperpixelCNN(5, 16, shake=shake) for shake in (0, 4))
    variables = nested(initialize(still, 0, *inputs))

    def first_maps(network, **rngs):
        _, kept = network.apply(variables, *inputs, rngs=rngs, capture_intermediates=True)
        return np.asarray(kept["intermediates"]["conv1"]["__call__"][0])

    np.testing.assert_array_equal(first_maps(shaken), first_maps(still, dropout=key))
    moved = first_maps(shaken, dropout=key) != first_maps(still)
    assert moved.any((1, 2, 3)).mean() > 0.8


def test_the_masked_form_learns_and_only_it_trains_without_priors(scenes, tmp_path, refused):
    settings = {"model.scene_weights": "none", "model.width": 32, "train.steps": 40}
    settings |= {"train.batch": 2, "train.validations": 0, "superpixels.count": 40}
    arguments = "--data", scenes, "--workdir", tmp_path, *flags(settings)
    assert "masked" in refused("--config", "scnn:scratch,no_priors,flip", *arguments)
    assert streetseg("--config", "scnn:masked,flip,no_balance,no_mrf", *arguments) == 0
    assert_beats_a_blind_guess(tmp_path, scenes, 0.0)


def test_balance_divides_the_scores_by_the_training_shares(scenes, tmp_path):
    settings = {"model.scene_weights": "none", "model.width": 8, "train.steps": 1}
    settings |= {"train.batch": 1, "train.validations": 0, "superpixels.count": 40}
    arguments = "--data", scenes, "--workdir", tmp_path, *flags(settings)
    assert streetseg("--config", "scnn:masked,flip", *arguments) == 0
    rgb, card = scene(0).image, read_json(tmp_path / "run.json")
    balanced = streetseg_jax.load(tmp_path, mrf_lambda=0)
    card["config"]["superpixels"]["balance"] = 0
    (tmp_path / "run.json").write_text(json.dumps(card))
    gain = balanced.logits(rgb) - streetseg_jax.load(tmp_path, mrf_lambda=0).logits(rgb)
    counts = balanced.stored.assets["histograms"][1, :-1]
    expected = np.where(counts, np.minimum(counts.max() / np.maximum(counts, 1), 10), 1)
    gain -= gain[..., counts.argmax(), None]
    assert expected.max() > 5 and np.allclose(np.exp(gain), expected, rtol=1e-3)


def assert_beats_a_blind_guess(run, scenes, margin):
    """The guess is each pixel's most frequent class in training."""
    train, val = (
        np.stack([e.load().label for e in open_data(scenes).split(s)]) for s in ("train", "val")
    )
    blind = (np.eye(11)[train].sum(0).argmax(-1) == val).mean()
    assert read_json(run / "eval/metrics.json")["pixel_accuracy"] > blind + margin


def test_it_learns_and_reports(scnn_run, scenes):
    assert_beats_a_blind_guess(scnn_run, scenes, 0.1)
    report = (scnn_run / "eval/report.html").read_text()
    assert "Retrieval" in report and "Augmentation" in report and "compact form" in report


def test_odd_frames_and_a_large_k_work_without_recompiling(scnn_run, caplog):
    model = streetseg_jax.load(scnn_run, neighbours=10_000)
    model.predict(scene(0).image)
    with jax.log_compiles():
        for rgb in (np.full((30, 50, 3), 90, np.uint8), scene(0).image[:1, :1], scene(1).image):
            labels = model.predict(rgb)
            assert labels.shape == rgb.shape[:2] and labels.max() < 11
    assert "log_scores" not in caplog.text
    nearest = model.scorer.retrieve(scene(3).image)
    assert sorted(nearest) == [i for i in range(24) if i != 3]
    one = np.zeros((256, 256), np.uint16)
    logits = model.scorer.classify(np.zeros((256, 256, 3), np.uint8), one)
    assert model.scorer.smooth(logits, one, nearest).argmax() == logits.argmax()


def test_the_mrf_is_chosen_without_retraining(scnn_run):
    def borders(**options):
        labels = streetseg_jax.load(scnn_run, **options).predict(scene(50).image)
        return np.count_nonzero(np.diff(labels))

    assert borders(mrf_lambda=5, edge_weight="hard") < borders(mrf_lambda=0)


def test_it_exports_natively_and_explains_why_not_to_onnx(scnn_run, tmp_path, refused):
    assert "SLIC" in refused("export", "--model", scnn_run, "--out", tmp_path / "m.onnx")
    assert streetseg("export", "--model", scnn_run, "--out", tmp_path / "m.streetseg") == 0
    first, second = (streetseg_jax.load(path) for path in (scnn_run, tmp_path / "m.streetseg"))
    np.testing.assert_array_equal(first.predict(scene(7).image), second.predict(scene(7).image))


def test_the_alexnet_form_imports_weights_and_outlives_its_data(tmp_path):
    data = write_scenes(tmp_path / "data", train=2, val=1)
    with (data / "classes.csv").open("a") as table:
        table.write("11,never seen\n")
    weights = write_caffemodel(tmp_path / "alexnet.caffemodel")
    settings = TINY_SCNN | {
        "model.weights": weights,
        "model.scene_weights": weights,
        "model.width": 16,
        "augment.per_frame": 2,
        "superpixels.count": 6,
        "train.steps": 2,
    }
    arguments = "--config", "scnn:alexnet,no_priors", "--data", data, "--workdir", tmp_path / "run"
    assert streetseg(*arguments, *flags(settings)) == 0
    model = streetseg_jax.load(tmp_path / "run")
    assert model.options.retrieval == "deep"
    shutil.rmtree(data)
    weights.unlink()
    moved = streetseg_jax.load((tmp_path / "run").rename(tmp_path / "moved"))
    np.testing.assert_array_equal(moved.predict(scene(9).image), model.predict(scene(9).image))


def test_pair_costs_are_the_papers():
    costs = energy.pair_costs(np.array([[7.9, 1.9], [1.9, 2.9]]))
    expected = -np.log((2 / 5 + 2 / 10) / 2)
    np.testing.assert_allclose(costs, [[0, expected], [expected, 0]])


def test_retrieval_orders_by_the_best_rank_under_any_feature():
    bank = {"gist": np.float32([[3], [0], [2], [1]]), "colours": np.float32([[0], [2], [3], [1]])}
    bank["digests"], query = (
        np.zeros((4, 8), np.uint8),
        dict.fromkeys(("gist", "colours"), np.zeros(1)),
    )
    assert retrieval.nearest(bank, scene(0).image, query, 3).tolist() == [1, 0, 3]


def test_sift_votes_for_the_gradients_direction():
    ramp = np.dstack([np.tile(np.arange(0, 128, 4, dtype=np.uint8), (32, 1))] * 3)
    for rgb, direction in ((ramp, 0), (ramp.swapaxes(0, 1), 2), (ramp[:, ::-1], 4)):
        votes = handcrafted.dense_sift(rgb).reshape(3, 3, 8, 16)
        np.testing.assert_allclose(votes[:, :, direction], 0.25, 1e-4)
        assert np.abs(np.delete(votes, direction, 2)).max() < 1e-4


def test_gist_tells_the_direction_and_the_place_of_stripes():
    stripes = np.full((64, 64, 3), 128, np.uint8)
    stripes[:16] += np.uint8(60 * (np.arange(64) % 4 < 2))[:, None]
    upright, lying = (
        handcrafted.gist(x).reshape(3, 20, 4, 4)[0] for x in (stripes, stripes.swapaxes(0, 1))
    )
    assert [found.sum((1, 2)).argmax() for found in (upright, lying)] == [0, 4]
    assert upright[0, 0].min() > 5 * upright[0, 2].max()


def test_the_fcn_learns(scenes, tmp_path):
    settings = {"model.width": 16, "data.height": 0, "data.crop": 48, "train.batch": 2}
    settings |= {"train.steps": 80, "train.validations": 0, "optimizer.learning_rate": 6e-4}
    assert (
        streetseg("--config", "fcn", "--data", scenes, "--workdir", tmp_path, *flags(settings)) == 0
    )
    assert_beats_a_blind_guess(tmp_path, scenes, 0.05)

    # A wider network that starts from it gives the same scores, until it has learned more.
    wide = settings | {"model.width": 48, "train.steps": 1, "optimizer.learning_rate": 1e-9}
    arguments = "--data", scenes, "--init", tmp_path, "--workdir", tmp_path / "wide"
    assert streetseg("--config", "fcn", *arguments, *flags(wide)) == 0
    narrow, widened = (
        streetseg_jax.load(run, engine="jax", precision="float32").probabilities(scene(9).image)
        for run in (tmp_path, tmp_path / "wide")
    )
    np.testing.assert_allclose(widened, narrow, atol=1e-3)
