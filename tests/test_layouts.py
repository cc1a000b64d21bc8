"""Folders as tools and people lay them out."""

import numpy as np
import pytest
from PIL import Image

from streetseg_jax import UserError
from streetseg_jax.data import known
from streetseg_jax.data.media.images import resize_label, turn_upright
from streetseg_jax.data.sources import open_data
from streetseg_jax.data.splits import held_out
from tests.helpers import save, scene

COLOURS = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0)], np.uint8)


def label_of(seed):
    return scene(seed).label % 3


def write(root, photo, mask, convert=lambda label: label, count=4, **options):
    for i in range(count):
        save(root / photo.format(i), scene(i).image)
        save(root / mask.format(i), convert(label_of(i)), **options)


def assert_reads(root, count=4, convert=lambda label: label):
    dataset = open_data(root)
    entries = sorted((e for s in dataset.splits.values() for e in s), key=lambda e: str(e.image))
    assert len(entries) == count and not dataset.faults
    for i, entry in enumerate(entries):
        np.testing.assert_array_equal(entry.load().label, convert(label_of(i)))
    return dataset


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("images/{}.jpg", "masks/{}.png"),
        ("train/img/{}.jpg", "train/ann/{}.png"),
        ("images/train/clip{0}/frame.jpg", "labels/train/clip{0}/frame.png"),
        ("{}_image.png", "{}_label.png"),
        ("a{}.jpg", "a{}_mask.png"),
        ("x/{}.JPG", "y/{}.png"),
        ("Fotos [1]/straße {}.png", "Ground Truth/straße {}_L.png"),
        ("images/img_{}.png", "masks/mask_{}.png"),
    ],
)
def test_pairs_are_found(tmp_path, photo, mask):
    write(tmp_path, photo, mask)
    (tmp_path / "._0.png").write_bytes(b"a resource fork")
    assert assert_reads(tmp_path).labels.names == ("0", "1", "2")


@pytest.mark.parametrize(
    ("convert", "options"),
    [
        (lambda label: label, {}),
        (lambda label: label, {"palette": COLOURS}),
        (lambda label: 2 - label, {"palette": COLOURS[::-1]}),
        (lambda label: COLOURS[label], {}),
        (lambda label: np.dstack([COLOURS[label], label * 0 + 255]), {}),
        (lambda label: np.dstack([label] * 3), {}),
        (lambda label: label.astype(np.uint16), {}),
    ],
    ids=["index", "palette", "reordered palette", "rgb", "rgba", "index as rgb", "16-bit"],
)
def test_mask_encodings_agree(tmp_path, convert, options):
    write(tmp_path, "JPEGImages/{}.jpg", "SegmentationClass/{}.png", convert, **options)
    write(tmp_path, "JPEGImages/{}.jpg", "SegmentationObject/{}.png", lambda label: label * 7)
    table = "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncar:128,0,0::\nperson:0,128,0::"
    (tmp_path / "labelmap.txt").write_text(table)
    dataset = assert_reads(tmp_path)
    assert dataset.labels.names == ("background", "car", "person")
    assert dataset.labels.protected_names == ["person"]
    assert dataset.splits["train"][0].load().instances is not None


def test_without_a_table_255_is_void_unless_masks_are_binary(tmp_path):
    values = np.array([3, 9, 255], np.uint8)
    write(tmp_path / "a", "images/{}.png", "masks/{}.png", values.take)
    dataset = assert_reads(tmp_path / "a", convert=np.array([0, 1, 255]).take)
    assert dataset.labels.names == ("3", "9")
    write(tmp_path / "b", "images/{}.png", "masks/{}.png", np.array([0, 255, 0], np.uint8).take)
    assert_reads(tmp_path / "b", convert=lambda label: label == 1)


def test_one_class_and_too_many_are_refused(tmp_path):
    write(tmp_path / "a", "images/{}.png", "masks/{}.png", lambda label: label * 0 + 4)
    with pytest.raises(UserError, match="at least 2"):
        open_data(tmp_path / "a")
    many = np.arange(48 * 64, dtype=np.uint16).reshape(48, 64)
    write(tmp_path / "b", "images/{}.png", "masks/{}.png", lambda _: many)
    with pytest.raises(UserError, match="limit is 255"):
        open_data(tmp_path / "b")


def test_roboflow(tmp_path):
    write(tmp_path, "train/f{}_jpg.rf.ab12.jpg", "train/f{}_jpg.rf.ab12_mask.png")
    (tmp_path / "train/_classes.csv").write_text("Pixel Value, Class\n0, background\n1, a\n2, b")
    assert assert_reads(tmp_path).labels.names == ("background", "a", "b")


def test_kaggle_camvid_gets_its_standard_split_back(tmp_path):
    names = {"train": "0006R0_f00930", "val": "0016E5_07959", "test": "Seq05VD_f00000"}
    child_wall_void = np.array([(192, 128, 64), (64, 192, 0), (0, 0, 0)], np.uint8)
    for name in names.values():
        save(tmp_path / f"train/{name}.png", scene(0).image)
        save(tmp_path / f"train_labels/{name}_L.png", child_wall_void[label_of(0)])
    dataset = open_data(tmp_path)
    assert {split: entries[0].name for split, entries in dataset.splits.items()} == names
    expected = np.array([9, 1, 255])[label_of(0)]
    np.testing.assert_array_equal(dataset.splits["test"][0].load().label, expected)
    assert dataset.labels == known.CAMVID


@pytest.mark.parametrize("masks", ["trainannot", "annotations_prepped_train"])
def test_segnets_camvid_has_void_at_11(tmp_path, masks):
    values = np.array([0, 9, 11], np.uint8)
    write(tmp_path, "train/0001TP_00669{}.png", masks + "/0001TP_00669{}.png", values.take)
    assert assert_reads(tmp_path, convert=np.array([0, 9, 255]).take).labels == known.CAMVID


@pytest.mark.parametrize("suffix", ["labelIds", "labelTrainIds"])
@pytest.mark.parametrize("folder", ["{}/val/ulm", "flat"])
def test_cityscapes(tmp_path, suffix, folder):
    values = np.array([7, 24, 4] if suffix == "labelIds" else [0, 11, 255], np.uint8)
    photo = folder.format("leftImg8bit") + "/ulm_00000{}_000019_leftImg8bit.png"
    mask = folder.format("gtFine") + "/ulm_00000{}_000019_gtFine_"
    write(tmp_path, photo, mask + "color.png", lambda label: COLOURS[label])
    write(tmp_path, photo, mask + suffix + ".png", values.take)
    dataset = assert_reads(tmp_path, convert=np.array([0, 11, 255]).take)
    assert dataset.labels == known.CITYSCAPES


def test_description_merges_and_voids(tmp_path):
    first_column = np.arange(64) == 0
    write(tmp_path, "one/{}.png", "two/{}.png", lambda label: np.where(first_column, 3, label))
    (tmp_path / "streetseg.toml").write_text(
        'images = "one"\nmasks = "two"\nnames = ["road", "child", "adult", "bonnet"]\n'
        'void = ["bonnet"]\nmerge = { person = ["child", "adult"] }'
    )
    dataset = assert_reads(tmp_path, convert=lambda label: np.where(first_column, 255, label > 0))
    assert dataset.labels.names == ("road", "person")
    (tmp_path / "streetseg.toml").write_text('nmes = ["a"]')
    with pytest.raises(UserError, match="Did you mean 'names'"):
        open_data(tmp_path)


@pytest.mark.parametrize("turn", [3, 6])
def test_a_mask_is_aligned_with_a_turned_photo_or_the_doubt_is_named(tmp_path, turn):
    exif = Image.Exif()
    exif[0x0112] = turn
    save(tmp_path / "images/0.jpg", scene(0).image, exif=exif)
    save(tmp_path / "masks/0.png", label_of(0))
    if turn == 3:  # upside down, the mask fits either way
        with pytest.raises(UserError, match="EXIF orientation 3"):
            open_data(tmp_path).splits["train"][0].load()
        (tmp_path / "streetseg.toml").write_text('mask_orientation = "stored"')
    assert_reads(tmp_path, 1, lambda label: turn_upright(label, turn))


def test_a_split_without_labels_is_for_prediction(tmp_path):
    write(tmp_path, "images/train/{}.png", "masks/train/{}.png")
    save(tmp_path / "images/test/9.png", scene(9).image)
    dataset = assert_reads(tmp_path).for_training()
    assert list(dataset.unlabelled) == ["test"] and dataset.scored_split() == "all"


@pytest.mark.parametrize("seed", range(5))
def test_the_made_split_is_stable_and_keeps_neighbours_together(seed):
    rng = np.random.default_rng(seed)
    clips = {f"clip{c}_": range(rng.integers(25, 80)) for c in range(4)}
    names = [f"{clip}{i}" for clip, frames in clips.items() for i in frames]
    val = held_out(names)
    assert val == held_out(rng.permutation(names).tolist()) and 0.1 < len(val) / len(names) < 0.2
    for clip, frames in clips.items():
        assert np.count_nonzero(np.diff([f"{clip}{i}" in val for i in frames])) == 1


def test_real_data_sets_need_no_flag(real_data):
    def sizes(name):
        dataset = open_data(real_data / name)
        assert not dataset.faults
        return {split: len(entries) for split, entries in dataset.splits.items()}

    assert sizes("camvid") == {"train": 367, "val": 101, "test": 233}
    assert sizes("siftflow") == {"train": 509, "test": 41}
    assert sum(sizes("roboflow").values()) == 5
    small = {entry.name: entry for entry in open_data(real_data / "camvid").split("val")}
    for entry in open_data(real_data / "camvid960").split("val"):
        ours, theirs = resize_label(entry.load().label, 360, 480), small[entry.name].load().label
        assert (ours == theirs)[(ours != 255) & (theirs != 255)].mean() > 0.97
