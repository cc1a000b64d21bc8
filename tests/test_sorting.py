"""No file is dropped or misplaced in silence, and files beside the data block nothing."""

import unicodedata

import numpy as np
import pytest

from streetseg_jax import UserError
from streetseg_jax.commands.evaluate import evaluate
from streetseg_jax.data.sources import open_data
from tests.helpers import save, scene, streetseg, write_scenes
from tests.test_layouts import COLOURS, assert_reads, label_of, write


def names(root):
    return {split: [e.name for e in entries] for split, entries in open_data(root).splits.items()}


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("images/train/coarse_gravel/{}.png", "masks/train/coarse_gravel/{}.png"),
        ("instance_segmentation/images/{}.png", "instance_segmentation/masks/{}.png"),
        ("instance_segmentation/{}.jpg", "masks/{}.png"),
        ("camera/T_camera_front_{}.png", "label/T_label_front_{}.png"),
        ("photo{}_json/img.png", "photo{}_json/label.png"),
        ("images/" + unicodedata.normalize("NFD", "café{}.png"), "masks/café{}.png"),
        ("images/mask_shop_{}.png", "masks/mask_shop_{}.png"),
    ],
)
def test_words_that_both_sides_share_mean_nothing(tmp_path, photo, mask):
    write(tmp_path, photo, mask)
    save(tmp_path / "notes/logo.png", scene(9).image)
    assert_reads(tmp_path)


@pytest.mark.parametrize(
    ("photo", "mask", "beside"),
    [
        ("images/{}.jpg", "masks/{}.png", "predictions/{}.png"),
        ("images/{}.jpg", "masks/{}.png", "output/{}.png"),
        ("images/{}.jpg", "labels/sem_seg/masks/{}.png", "labels/sem_seg/colormaps/{}.png"),
        ("images/{}.jpg", "labels/{}_train_id.png", "color_labels/{}_train_color.png"),
        ("ds/img/{}.jpg", "ds/masks_machine/{}.png", "ds/masks_human/{}.png"),
        ("p{}/img.png", "p{}/label.png", "p{}/label_viz.png"),
        (
            "leftImg8bit/val/u/{}_leftImg8bit.png",
            "gtFine/val/u/{}_label.png",
            "leftImg8bit_sequence/val/u/{}_leftImg8bit.png",
        ),
        (
            "leftImg8bit/val/u/{}_leftImg8bit.png",
            "gtFine/val/u/{}_label.png",
            "leftImg8bit/demoVideo/s/x{}_leftImg8bit.png",
        ),
    ],
)
def test_files_beside_the_data_are_reported_and_block_nothing(tmp_path, photo, mask, beside):
    write(tmp_path, photo, mask)
    for i in range(4):
        save(tmp_path / beside.format(i), COLOURS[label_of(9)])
    dataset = assert_reads(tmp_path)
    assert dataset.split("all")[0].image == tmp_path / photo.format(0)
    assert beside.format(0) in " ".join(dataset.remarks)


def test_only_a_folder_named_for_a_split_is_one(tmp_path):
    write(tmp_path / "a", "images/test/train_station/{}.png", "masks/test/train_station/{}.png")
    assert list(names(tmp_path / "a")) == ["test"]
    for split in ("train", "val"):
        write(tmp_path / "b", f"city_{split}/{{}}.jpg", f"city_{split}/{{}}_mask.png")
    assert list(map(len, names(tmp_path / "b").values())) == [4, 4]
    for place in ("city", "test_track"):
        write(tmp_path / "c", f"{place}/{{}}.jpg", f"{place}/{{}}_mask.png")
    with pytest.raises(UserError, match="unclear.*test_track"):
        open_data(tmp_path / "c")
    (tmp_path / "c/streetseg.toml").write_text(
        'splits = { train = ["test_track"], val = ["city"] }'
    )
    assert names(tmp_path / "c")["val"] == [f"city/{i}" for i in range(4)]


def test_lists_are_used_and_their_faults_named(tmp_path):
    write(tmp_path, "images/f{}.jpg", "masks/f{}.png")
    for name, lines in {"train_list": "f0\nf1", "val_list": "f8\nf9\nf2", "test": "f3.png"}.items():
        (tmp_path / f"{name}.txt").write_text(lines)
    assert names(tmp_path) == {"train": ["f0", "f1"], "val": ["f2"], "test": ["f3"]}
    assert [split for split, _ in open_data(tmp_path).faults] == ["val", "val"]


@pytest.mark.parametrize("second", ["0,c\n1,b\n2,a", "2,a\n1,b\n0,c", None])
def test_two_sets_under_one_parent_never_share_a_table(tmp_path, second):
    for name, table in (("one", "0,a\n1,b\n2,c"), ("two", second)):
        write(tmp_path / name, "images/{}.png", "masks/{}.png")
        if table:
            (tmp_path / name / "classes.csv").write_text(table)
    with pytest.raises(UserError, match="its own --data"):
        open_data(tmp_path)


def test_unpaired_files_and_empty_masks_of_another_size_are_no_fault(tmp_path):
    write(tmp_path, "train/{}.jpg", "train/{}_mask.png")
    save(tmp_path / "train/8.jpg", scene(8).image)
    save(tmp_path / "train/9_mask.png", label_of(9))
    assert_reads(tmp_path)
    save(tmp_path / "train/8_mask.png", np.zeros((9, 9), np.uint8))
    assert streetseg("inspect", tmp_path) == 0
    assert open_data(tmp_path).split("train")[-1].load().label.shape == (48, 64)


def test_described_folders_may_repeat_under_each_split_or_be_absolute(tmp_path):
    write(tmp_path / "a", "training/images/{}.jpg", "training/v1.2/labels/{}.png")
    write(tmp_path / "a", "training/images/{}.jpg", "training/v2.0/labels/{}.png", np.flip)
    (tmp_path / "a/streetseg.toml").write_text('masks = "v1.2/labels"')
    assert_reads(tmp_path / "a")
    write(tmp_path, "b/x/{}.jpg", "elsewhere/y/{}.png")
    (tmp_path / "b/streetseg.toml").write_text(f"masks = '{tmp_path / 'elsewhere/y'}'")
    assert_reads(tmp_path / "b")


def test_a_set_without_splits_is_scored_whole_unless_it_was_trained_on(sfn_run, tmp_path):
    for name, first in (("unseen", 5000), ("seen", 0)):
        write_scenes(tmp_path / name, flat=1)
        for seed in range(first, first + 8):
            save(tmp_path / name / f"images/flat/f{seed - first}.png", scene(seed).image)
            save(tmp_path / name / f"masks/flat/f{seed - first}.png", scene(seed).label)
        protocol = evaluate(tmp_path / name, sfn_run, out=tmp_path / "out")["protocol"]
        assert (protocol["split"], protocol["frames"]) == (("all", 8) if first else ("val", 1))


def test_a_repeated_option_is_used_or_reported(scenes, tmp_path, refused, capsys):
    assert "twice" in refused("evaluate", "--data", scenes, "--data", tmp_path)
    assert streetseg("inspect", scenes, "--out", tmp_path / "a", "--out", tmp_path / "b") == 0
    assert "--out is given twice" in capsys.readouterr().err


def test_each_of_labelmes_folders_has_its_own_list(tmp_path):
    write(tmp_path, "p{}_json/img.png", "p{}_json/label.png")
    for i in range(4):
        names = "car\nperson" if i else "person\ncar"
        (tmp_path / f"p{i}_json/label_names.txt").write_text(f"_background_\n{names}")
    dataset = open_data(tmp_path)
    assert dataset.labels.names == ("_background_", "person", "car")
    for i, entry in enumerate(dataset.split("all")):
        np.testing.assert_array_equal(
            entry.load().label, np.array([0, 2, 1] if i else [0, 1, 2])[label_of(i)]
        )


def test_the_masks_folders_alone_can_give_the_splits(tmp_path):
    write(tmp_path, "images/a{}.png", "masks/train/a{}.png")
    write(tmp_path, "images/b{}.png", "masks/val/b{}.png")
    assert names(tmp_path)["val"] == [f"b{i}" for i in range(4)]
