"""A value, a colour or a name gets its one right meaning, or a refusal that names the fix."""

import json
import shutil

import av
import numpy as np
import pytest
from PIL import Image

import streetseg_jax
from streetseg_jax import UserError
from streetseg_jax.commands.calibrate import calibrate
from streetseg_jax.commands.evaluate import evaluate
from streetseg_jax.commands.score import score
from streetseg_jax.data import known
from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.data.mapping import ClassMapping
from streetseg_jax.data.media.images import read_image, turn_upright
from streetseg_jax.data.sources import open_data
from tests.helpers import save, scene, streetseg
from tests.test_layouts import COLOURS, assert_reads, label_of, write

PAIR = "images/{}.png", "masks/{}.png"


def stored_as(*values):
    return lambda label: np.array(values, np.uint8)[label]


@pytest.fixture
def data(scenes, tmp_path):
    return shutil.copytree(scenes, tmp_path / "data")


@pytest.mark.parametrize(
    ("table", "values"),
    [
        ("2,person\n0,road\n1,sky", (0, 1, 2)),
        ("0,unlabeled\n1,a\n2,b\n3,c", (1, 2, 0)),
        ("a\nb", (0, 255, 0)),
    ],
)
def test_masks_score_100_against_themselves(tmp_path, table, values):
    write(tmp_path, *PAIR, stored_as(*values))
    (tmp_path / "classes.txt").write_text(table)
    metrics = score(tmp_path / "masks", tmp_path, out=tmp_path / "out")
    assert metrics["mean_iou"] == 1 and metrics["protocol"]["frames"] == 4


def test_predictions_that_the_truth_cannot_explain_are_refused(tmp_path):
    write(tmp_path / "data", *PAIR)
    (tmp_path / "data/classes.txt").write_text("1,road\n0,sky\n2,car")
    for i in range(4):
        save(
            tmp_path / f"guess/{i}.png", np.random.default_rng(i).integers(0, 3, (48, 64), np.uint8)
        )
    with pytest.raises(UserError, match="classes.csv"):
        score(tmp_path / "guess", tmp_path / "data", out=tmp_path / "out")


@pytest.mark.parametrize("form", ["train ids", "adaptive palette"])
def test_perfect_cityscapes_predictions_score_100(tmp_path, form):
    write(
        tmp_path / "data",
        "val/{}_leftImg8bit.png",
        "val/{}_gtFine_labelIds.png",
        stored_as(7, 24, 4),
    )
    for i in range(4):
        ids, path = stored_as(0, 11, 19)(label_of(i)), tmp_path / f"guess/{i}.png"
        save(path, ids)
        if form == "adaptive palette":
            Image.fromarray(known.CITYSCAPES.palette[ids]).quantize().save(path)
    assert score(tmp_path / "guess", tmp_path / "data", out=tmp_path / "out")["mean_iou"] == 1


@pytest.mark.parametrize(
    ("name", "table", "names"),
    [
        (
            "classes.csv",
            "id,category,name\n0,flat,road\n1,flat,lane\n2,human,person",
            "road|lane|person",
        ),
        ("labels.txt", "__ignore__\n_background_\ncar\nbus", "_background_|car|bus"),
        ("classes.txt", "road\nlane 1\nlane 2", "road|lane 1|lane 2"),
        ("classes.txt", "lane 1\nlane 2\nlane 3", "lane 1|lane 2|lane 3"),
        ("classes.txt", "road 0\nlane 1\ncar 2", "road|lane|car"),
        (
            "objectInfo150.txt",
            "Idx\tRatio\tTrain\tVal\tName\n1\t0.1\t9\t9\twall\n2\t0.1\t9\t9\tperson, soul",
            "wall|person",
        ),
    ],
)
def test_tables_give_their_names(tmp_path, name, table, names):
    write(tmp_path, *PAIR)
    (tmp_path / name).write_text(table)
    shift = stored_as(255, 0, 1) if "Info" in name else stored_as(0, 1, 2)
    assert "|".join(assert_reads(tmp_path, convert=shift).labels.names) == names


@pytest.mark.parametrize("names", ["a\nb\nc", "a\nb\nc\nabsent"])
def test_values_that_start_at_1_are_refused_with_a_fix(tmp_path, names):
    write(tmp_path, *PAIR, stored_as(1, 2, 3))
    (tmp_path / "classes.txt").write_text(names)
    with pytest.raises(UserError, match="start at 1.*first_value = 1"):
        open_data(tmp_path)
    (tmp_path / "streetseg.toml").write_text("first_value = 1")
    assert_reads(tmp_path)


def test_doubtful_palettes_are_refused(tmp_path, refused):
    write(tmp_path, *PAIR, stored_as(0, 2, 1), palette=[(0, 0, 0), (0, 129, 0), (128, 0, 0)])
    (tmp_path / "classes.txt").write_text("a,0,0,0\nb,128,0,0\nc,0,128,0")
    assert "(0, 129, 0)" in refused("inspect", tmp_path)
    (tmp_path / "classes.txt").write_text("a\nb\nc")
    save(tmp_path / "masks/0.png", label_of(0), COLOURS)
    assert "differ from file to file" in refused("inspect", tmp_path)


def test_a_table_beats_cityscapes_file_names(tmp_path):
    write(tmp_path, "imgsFine/{}_leftImg8bit.png", "gtFine/{}_gtFine_labelIds.png")
    (tmp_path / "label_colors.txt").write_text("0 0 0 background\n9 9 0 dog\n0 9 9 person")
    assert assert_reads(tmp_path).labels.names == ("background", "dog", "person")


def test_camvids_names_alone_prove_no_order(tmp_path):
    write(tmp_path, "images/0001TP_00669{}.png", "masks/0001TP_00669{}.png")
    with pytest.raises(UserError, match='classes = "camvid"'):
        open_data(tmp_path)
    (tmp_path / "streetseg.toml").write_text('classes = "camvid"')
    assert assert_reads(tmp_path).labels == known.CAMVID


def test_segnets_own_masks_are_known_in_any_folder(real_data, tmp_path):
    for ours, theirs in (("images", "val"), ("masks", "valannot")):
        (tmp_path / ours).symlink_to((real_data / "camvid" / theirs).resolve())
    assert open_data(tmp_path).labels == known.CAMVID


def test_smoothed_lossy_and_deep_colour_masks_are_refused(tmp_path, refused):
    def smoothed(label):
        return np.asarray(Image.fromarray(stored_as(0, 255, 0)(label)[::3, ::3]).resize((64, 48)))

    write(tmp_path / "a", *PAIR, smoothed)
    assert "smoothly" in refused("inspect", tmp_path / "a")
    write(tmp_path / "b", "images/{}.png", "masks/{}.webp", stored_as(0, 255, 0))
    assert "lossy" in refused("inspect", tmp_path / "b")
    codec = av.CodecContext.create("png", "w")
    codec.width, codec.height, codec.pix_fmt = 64, 48, "rgb48be"
    frame = av.VideoFrame.from_ndarray(np.dstack([label_of(0)] * 3).astype(np.uint16), "rgb48be")
    write(tmp_path / "c", *PAIR)
    (tmp_path / "c/masks/0.png").write_bytes(bytes(codec.encode(frame)[0]))
    assert "16-bit colour" in refused("inspect", tmp_path / "c")
    for photo in (
        tmp_path / "c/masks/0.png",
        save(tmp_path / "dim.png", label_of(0) * np.uint16(2000)),
    ):
        with pytest.raises(UserError, match="at most 12 bits"):
            read_image(photo)


def test_transparent_pixels_are_void(tmp_path):
    write(
        tmp_path,
        *PAIR,
        lambda label: np.dstack([COLOURS[label % 2], stored_as(255, 255, 0)(label)]),
    )
    assert_reads(tmp_path, convert=stored_as(0, 1, 255))


def test_a_turned_tiff_is_turned_once_and_a_mistyped_tag_does_no_harm(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 3
    save(tmp_path / "images/0.tif", scene(0).image, exif=exif)
    save(tmp_path / "masks/0.tif", label_of(0), exif=exif)
    example = assert_reads(tmp_path, 1, lambda label: turn_upright(label, 3)).split("all")[0].load()
    np.testing.assert_array_equal(example.image, turn_upright(scene(0).image, 3))
    exif[0x010F] = "maker"
    mistyped = exif.tobytes().replace(
        b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02"
    )  # text as a fraction
    path = save(tmp_path / "a.png", scene(0).image, exif=mistyped)
    np.testing.assert_array_equal(read_image(path), example.image)


@pytest.mark.parametrize(
    "convert", [stored_as(7, 24, 21), stored_as((128, 64, 128), (220, 20, 60), (107, 142, 35))]
)
def test_cityscapes_classes_are_proved_by_values_and_not_by_names(tmp_path, convert):
    write(tmp_path / "kitti", "image_2/{}.png", "semantic/{}.png", convert)
    assert assert_reads(tmp_path / "kitti", convert=stored_as(0, 11, 8)).labels == known.CITYSCAPES
    write(tmp_path / "cityscapes", "leftImg8bit/{}.png", "gtFine/{}.png")
    assert open_data(tmp_path / "cityscapes").labels.names == ("0", "1", "2")


def test_vocs_and_camvids_colours_need_no_table(tmp_path):
    write(
        tmp_path / "a",
        "JPEGImages/{}.jpg",
        "SegmentationClass/{}.png",
        lambda label: COLOURS[label],
    )
    (tmp_path / "a/Annotations").mkdir()
    (tmp_path / "a/Annotations/0.xml").write_text("<annotation/>")
    assert assert_reads(tmp_path / "a").labels.names[2] == "bicycle"
    write(
        tmp_path / "b",
        "train/{}.png",
        "trainannot/{}.png",
        stored_as((128, 128, 128), (64, 64, 0), (0, 0, 0)),
    )
    assert_reads(tmp_path / "b", convert=stored_as(0, 9, 255))


@pytest.mark.parametrize(
    ("names", "covers", "expected"),
    [
        (["background", "person"], {}, {"person": "pedestrian + bicyclist"}),
        (["terrain", "road", "bus", "dog"], {}, {"terrain": "tree", "bus": "car", "dog": None}),
        (["Car 1", "Car 2", "road"], {}, {"Car 1": "car", "Car 2": "car"}),
        (["far", "road"], {"far": ["building", "tree"]}, {"far": "building + tree"}),
    ],
)
def test_classes_map_by_name_by_breadth_and_as_the_user_says(names, covers, expected):
    mapping = ClassMapping.between(known.CAMVID, LabelSpace.from_names(names), covers).check()
    assert expected.items() <= mapping.summary.items()


@pytest.mark.parametrize(
    "description",
    [
        'merge = { person = ["pedestrian", "bicyclist"] }',
        'merge = { walker = ["pedestrian", "bicyclist"], background = ["sky", "building", "pole", '
        '"road", "sidewalk", "tree", "sign", "fence", "car"] }',
    ],
)
def test_merging_classes_changes_no_count_of_people(sfn_copy, data, tmp_path, description):
    plain = evaluate(data, sfn_copy, out=tmp_path / "out")["protected"]
    (data / "streetseg.toml").write_text(description)
    merged = evaluate(data, sfn_copy, out=tmp_path / "out")["protected"]
    assert merged | {"curves": 0} == plain | {"curves": 0}
    found = calibrate(sfn_copy, data, "test", 0.2)
    assert (
        evaluate(data, sfn_copy, out=tmp_path / "out")["protected"]["miss_rate"]
        == found.measured_miss_rate
    )


def test_the_confusion_agrees_with_recall_and_later_protection_is_used(sfn_run, data, tmp_path):
    (data / "streetseg.toml").write_text('void = ["building"]\nprotected = ["car"]')
    metrics = evaluate(data, sfn_run, out=tmp_path / "out")
    assert metrics["protected"]["classes"] == ["car"] and metrics["classes"][1]["iou"] is None
    assert sum(row[1] for row in metrics["confusion"]) > 0
    for i, (row, scores) in enumerate(zip(metrics["confusion"], metrics["classes"], strict=True)):
        assert scores["recall"] == (row[i] / sum(row) if sum(row) else None)


def test_predicts_folder_is_a_data_set_with_the_models_names(sfn_run, scenes, tmp_path):
    assert (
        streetseg("predict", scenes / "images", "--model", sfn_run, "--out", tmp_path / "out") == 0
    )
    dataset, model = open_data(tmp_path / "out"), streetseg_jax.load(sfn_run)
    assert dataset.labels.names == model.class_names and len(dataset.split("val")) == 6
    example = dataset.split("train")[0].load()
    np.testing.assert_array_equal(example.label, model.predict(example.image))


@pytest.mark.parametrize("change", [{"colours": [[300, 0, 0]] * 11}, {"protected": [99]}])
def test_a_damaged_card_is_named(sfn_copy, change):
    card = json.loads((sfn_copy / "run.json").read_text())
    (sfn_copy / "run.json").write_text(json.dumps(card | {"labels": card["labels"] | change}))
    with pytest.raises(UserError, match="damaged"):
        streetseg_jax.load(sfn_copy)
