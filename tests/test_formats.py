"""One random data set in every format, and polygons and boxes as their tools write them."""

import json
from xml.sax.saxutils import quoteattr

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from streetseg_jax import UserError
from streetseg_jax.commands.evaluate import evaluate
from streetseg_jax.commands.predict import predict
from streetseg_jax.commands.score import score
from streetseg_jax.data.formats import coco
from streetseg_jax.data.sources import open_data
from tests.helpers import save, scene, streetseg

NAMES = ["sky", "road", "car", "person", "lane 1"]


class RandomSet:
    """Photos tiled with rectangles, with classes in a random order under random ids and colours."""

    def __init__(self, seed, root):
        self.rng = rng = np.random.default_rng(seed)
        self.root, self.names = root, rng.permutation(NAMES).tolist()
        self.ids = rng.permutation(np.arange(rng.choice([5, 6, 200])))[:5]
        self.colours = rng.integers(0, 256, (5, 3), np.uint8)
        self.photos, self.masks = (
            rng.choice(names)
            for names in (
                ["images", "JPEGImages", "a"],
                ["masks", "Ground Truth", "SegmentationClass"],
            )
        )
        self.place = rng.choice(["train_station", "coarse_gravel", "label street", "depth_cam"])
        self.tiles = [rng.permutation(np.arange(12) % 5).reshape(3, 4) for _ in range(3)]
        for i in range(3):
            save(root / self.photos / "test" / self.place / f"f{i}.jpg", scene(i).image)

    def label(self, i):
        return np.kron(self.tiles[i], np.ones((16, 16), np.uint8)).astype(np.uint8)

    def polygons(self, i, inset=0):
        for (row, column), index in np.ndenumerate(self.tiles[i]):
            corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (16 - inset)
            yield int(index), corners + [16 * column, 16 * row]

    def write_masks(self, convert, **options):
        for i in range(3):
            path = self.root / self.masks / "test" / self.place / f"f{i}.png"
            save(path, convert(self.label(i)), **options)

    def write(self, name, content):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(content if isinstance(content, str) else json.dumps(content))

    def id_table(self):
        rows = "".join(f"{i},{name}\n" for i, name in zip(self.ids, self.names, strict=True))
        self.write(
            "classes.csv",
            self.rng.choice(["id,name\n", "label,name\n", "class,class_name\n"]) + rows,
        )

    def colour_table(self):
        rows = zip(self.names, self.colours, strict=True)
        self.write("labelmap.txt", "".join(f"{name}:{r},{g},{b}::\n" for name, (r, g, b) in rows))

    def coco(self, annotations):
        photos = [{"id": i, "file_name": f"f{i}.jpg", "height": 48, "width": 64} for i in range(3)]
        classes = [{"id": int(i), "name": n} for i, n in zip(self.ids, self.names, strict=True)]
        content = {"images": photos, "categories": classes, "annotations": annotations}
        self.write("annotations/test.json", content)


def values(data):
    data.write_masks(lambda label: data.ids.astype(np.uint8)[label])
    data.id_table()


def red_channel(data):
    data.write_masks(lambda label: (data.ids[label][..., None] * [1, 0, 0]).astype(np.uint8))
    data.id_table()


def sixteen_bits(data):
    data.ids = data.ids * 300
    data.write_masks(lambda label: data.ids.astype(np.uint16)[label])
    data.id_table()


def list_of_names(data):
    data.write_masks(lambda label: label, palette=data.colours)
    data.write("classes.txt", "\n".join(data.names))


def colours(data):
    data.write_masks(lambda label: data.colours[label])
    data.colour_table()


def adaptive_palettes(data):
    for i in range(3):
        order = data.rng.permutation(5).astype(np.uint8)
        path = data.root / data.masks / "test" / data.place / f"f{i}.png"
        save(path, order[data.label(i)], data.colours[order.argsort()])
    data.colour_table()


def a2d2_table(data):
    data.write_masks(lambda label: data.colours[label])
    data.write(
        "class_list.json",
        {"#" + bytes(c).hex(): n for c, n in zip(data.colours, data.names, strict=True)},
    )


def vistas_table(data):
    data.write_masks(lambda label: label, palette=data.colours)
    rows = zip(data.names, data.colours.tolist(), strict=True)
    data.write(
        "config.json", {"labels": [{"name": f"x--{n}", "readable": n, "color": c} for n, c in rows]}
    )


def datumaro_table(data):
    data.write_masks(lambda label: data.colours[label])
    data.write(
        "dataset_meta.json",
        {"label_map": dict(enumerate(data.names)), "segmentation_colors": data.colours.tolist()},
    )


def ultralytics_table(data):
    data.write_masks(lambda label: data.ids.astype(np.uint8)[label])
    data.write(
        "data.yaml",
        yaml.safe_dump({"names": dict(zip(data.ids.tolist(), data.names, strict=True))}),
    )


def coco_polygons(data):
    data.coco(
        [
            {
                "image_id": i,
                "category_id": int(data.ids[index]),
                "segmentation": [xy.ravel().tolist()],
            }
            for i in range(3)
            for index, xy in data.polygons(i)
        ]
    )


def coco_runs(data):
    def runs(mask):
        content = coco_mask.encode(np.asfortranarray(mask.astype(np.uint8)))
        return content | {"counts": content["counts"].decode()}

    data.coco(
        [
            {
                "image_id": i,
                "category_id": int(data.ids[k]),
                "segmentation": runs(data.label(i) == k),
            }
            for i in range(3)
            for k in range(5)
        ]
    )


def coco_panoptic(data):
    data.write_masks(lambda label: data.colours[label])
    numbers = (data.colours @ [1, 256, 65536]).tolist()
    segments = [{"id": n, "category_id": int(i)} for n, i in zip(numbers, data.ids, strict=True)]
    data.coco(
        [{"image_id": i, "file_name": f"f{i}.png", "segments_info": segments} for i in range(3)]
    )


def yolo(data):
    for i in range(3):
        lines = (" ".join(map(str, [k, *(xy / [64, 48]).ravel()])) for k, xy in data.polygons(i))
        folder = data.photos if data.photos == "a" else "labels"
        data.write(f"{folder}/test/{data.place}/f{i}.txt", "\n".join(lines))
    data.write("data.yaml", yaml.safe_dump({"names": data.names}))


def labelme(data):
    for i in range(3):
        shapes = [{"label": data.names[k], "points": xy.tolist()} for k, xy in data.polygons(i, 1)]
        data.write(
            f"{data.photos}/test/{data.place}/f{i}.json",
            {"shapes": shapes, "imagePath": f"f{i}.jpg"},
        )


def cvat(data):
    images = (
        f'<image name="f{i}.jpg" width="64" height="48">'
        + "".join(
            f"<polygon label={quoteattr(data.names[k])} points='"
            + ";".join(f"{x},{y}" for x, y in xy)
            + "'/>"
            for k, xy in data.polygons(i)
        )
        + "</image>"
        for i in range(3)
    )
    data.write("annotations.xml", f"<annotations>{''.join(images)}</annotations>")


MASKS = [values, red_channel, sixteen_bits, list_of_names, colours, adaptive_palettes]
MASKS += [a2d2_table, vistas_table, datumaro_table, ultralytics_table]
SHAPES = [coco_polygons, coco_runs, coco_panoptic, yolo, labelme, cvat]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("write", MASKS + SHAPES)
def test_every_format_means_the_same(write, seed, sfn_run, tmp_path):
    data = RandomSet(seed + 10 * (MASKS + SHAPES).index(write), tmp_path / "data")
    write(data)
    dataset = open_data(data.root)
    assert list(dataset.splits) == ["test"] and dataset.labels.protected_names == ["person"]
    for i, entry in enumerate(dataset.split("test")):
        read = np.array(dataset.labels.names)[entry.load().label]
        np.testing.assert_array_equal(read, np.array(data.names)[data.label(i)])
    if write in MASKS:
        assert score(data.root / data.masks, data.root, out=tmp_path / "own")["mean_iou"] == 1
    if seed == 0:
        predict([data.root / data.photos], tmp_path / "out", sfn_run)
        scored = score(tmp_path / "out", data.root, out=tmp_path / "a")
        direct = evaluate(data.root, sfn_run, out=tmp_path / "b")
        scored["protected"]["curves"] = direct["protected"]["curves"]
        assert all(scored[key] == direct[key] for key in ("confusion", "classes", "protected"))


def test_labelme_masks_equal_its_own(real_data):
    folder = real_data / "exports/labelme"
    dataset = open_data(folder / "data_annotated")
    names = (folder / "data_dataset_voc/class_names.txt").read_text().split("\n")
    theirs = np.array([*(name.strip("_") for name in names), *["void"] * 255])
    ours = np.array([*dataset.labels.names, *["void"] * 255])
    for entry in dataset.split("all"):
        mask = np.asarray(
            Image.open(folder / f"data_dataset_voc/SegmentationClass/{entry.name}.png")
        )
        assert (ours[entry.load().label] == theirs[mask]).mean() > 0.995


def write_coco(root, annotations, name="instances_val", **more):
    save(root / "val/a.jpg", scene(0).image)
    content = {
        "images": [{"id": 1, "file_name": "a.jpg", "height": 48, "width": 64}],
        "categories": [{"id": 7, "name": "person"}, {"id": 3, "name": "car"}],
        "annotations": [
            {"id": i, "image_id": 1, "category_id": 7} | a for i, a in enumerate(annotations)
        ],
    }
    (root / f"{name}.json").write_text(json.dumps(content | more))
    return root / f"{name}.json"


@pytest.mark.parametrize("seed", range(5))
def test_coco_masks_equal_pycocotools(tmp_path, seed):
    rng = np.random.default_rng(seed)
    shapes = [{"segmentation": rng.uniform(-9, 70, (2, 10)).tolist(), "category_id": 3}]
    shapes += [{"segmentation": {"size": [48, 64], "counts": [100, 30, 2942]}, "iscrowd": 1}]
    oracle, expected = COCO(write_coco(tmp_path, shapes)), np.zeros((48, 64), np.uint8)
    for index, annotation in enumerate(oracle.anns.values(), 1):
        expected[oracle.annToMask(annotation) > 0] = index
    write_coco(tmp_path, [{"keypoints": [1, 1, 2], "bbox": [0, 0, 9, 9]}], "person_keypoints_val")
    write_coco(tmp_path, [{"caption": "a street"}], "captions_val", categories=[])
    dataset = open_data(tmp_path)
    assert dataset.labels.names == ("background", "car", "person") and len(dataset.unread) == 2
    np.testing.assert_array_equal(dataset.split("val")[0].load().label, expected)


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ({"segmentation": [[0, 0, 1e9, 0, 5, 1e9]]}, "reaches beyond"),
        ({"segmentation": {"size": [48, 64], "counts": [5, 10**12]}}, "add up"),
        ({"segmentation": {"size": [10**5, 10**5], "counts": "1"}}, "size"),
        ({"bbox": [0, 0, 5, 5], "category_id": 99}, "99"),
    ],
)
def test_a_faulty_annotation_is_refused_at_once(tmp_path, refused, shape, cause):
    write_coco(tmp_path, [shape])
    assert cause in refused("inspect", tmp_path)


def test_limits_entities_and_rival_formats(tmp_path, monkeypatch):
    write_coco(tmp_path, [{"bbox": [0, 0, 9, 9]}])
    (tmp_path / "val/a.txt").write_text("0 0.5 0.5 0.2 0.2")
    with pytest.raises(UserError, match="coco or as yolo.*format"):
        open_data(tmp_path)
    (tmp_path / "streetseg.toml").write_text('format = "coco"')
    assert open_data(tmp_path).split("val")[0].load().boxes.tolist() == [[1, 0, 0, 9, 9]]
    monkeypatch.setattr(coco, "MAX_FILE", 100)
    with pytest.raises(UserError, match="limit"):
        open_data(tmp_path)
    (tmp_path / "streetseg.toml").write_text('format = "cvat"')
    (tmp_path / "a.xml").write_text('<!DOCTYPE a [<!ENTITY e "x">]><annotations>&e;</annotations>')
    with pytest.raises(UserError, match="entities"):
        open_data(tmp_path)


def test_boxes_drawn_on_the_stored_photo_are_turned_with_it(tmp_path):
    write_coco(tmp_path, [{"bbox": [0, 0, 10, 5]}])
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / "val/a.jpg", scene(0).image, exif=exif)
    assert open_data(tmp_path).split("val")[0].load().boxes.tolist() == [[1, 43, 0, 48, 10]]


def test_boxes_alone_count_missed_people(sfn_run, sfn_copy, boxed, tmp_path, refused):
    metrics = evaluate(boxed, sfn_run, out=tmp_path / "out")
    people = metrics["protected"]
    assert metrics["mean_iou"] is metrics["confusion"] is people["recall"] is None
    assert people["objects"] > 20 and 0 < people["miss_rate"] < 0.9 and people["precision"] > 0.3
    assert "Largest missed" in (tmp_path / "out/report.html").read_text()
    assert streetseg("calibrate", "--model", sfn_copy, "--data", boxed, "--miss-rate", 0.1) == 0
    calibrated = evaluate(boxed, sfn_copy, out=tmp_path / "out")
    assert calibrated["protected"]["miss_rate"] <= 0.1
    assert calibrated["protocol"]["frames_calibrated_on"] == 12
    assert streetseg("compare", sfn_run, sfn_copy, "--data", boxed, "--out", tmp_path / "c") == 0
    assert "--teacher" in refused("train", "--data", boxed, "--workdir", tmp_path / "run")


def test_real_exports_need_no_flag(real_data):
    for name, sizes in {
        "bdd": [1650, 250],
        "exports/coco": [1, 1],
        "exports/cvat_xml": [2, 2, 2],
    }.items():
        dataset = open_data(real_data / name)
        assert [len(dataset.split(split)) for split in dataset.splits] == sizes
