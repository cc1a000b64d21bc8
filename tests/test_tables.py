"""Class tables and split lists as people save them."""

import pytest

from streetseg_jax import UserError
from streetseg_jax.data.formats.tables import ClassRow, class_table_bytes, read_class_table
from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.data.sources import open_data
from tests.helpers import save, scene

SAVINGS = {
    "clean": lambda text: text,
    "byte-order mark": lambda text: "\ufeff" + text,
    "windows": lambda text: text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "title": lambda text: "Exported on Monday\n" + text,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n,,,\n\n"),
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", ", "),
    "upper header": lambda text: text.replace("name,r,g,b", "NAME,R,G,B"),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize(
    "text",
    [
        "name,r,g,b\nroad,1,2,3\ntraffic sign,4,5,6\n",
        "1 2 3\troad\n4 5 6\ttraffic sign\n",
        "road:1,2,3::\ntraffic sign:4,5,6::\n",
        "color,name\n#010203,road\n#040506,traffic sign\n",
    ],
)
def test_a_class_table_reads_alike_however_it_is_saved(tmp_path, text, saving):
    (tmp_path / "table").write_bytes(SAVINGS[saving](text).encode())
    expected = [ClassRow("road", None, (1, 2, 3)), ClassRow("traffic sign", None, (4, 5, 6))]
    assert read_class_table(tmp_path / "table") == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("0,road\n1,car".encode("utf-16"), "UTF-8"),
        (b"0,road\n0,car", "line 2"),
        (b"road,1,2,3\ncar,1,2", "line 2"),
        (b"road:1,x,3::\ncar:4,5,6::", "line 1"),
        (b"id,name\n#REF!,road\n1,car", "line 2"),
        (b"", "no class"),
    ],
)
def test_a_faulty_table_names_the_cause(tmp_path, content, cause):
    (tmp_path / "table").write_bytes(content)
    with pytest.raises(UserError, match=cause):
        read_class_table(tmp_path / "table")


@pytest.fixture
def pairs(tmp_path):
    for i in range(3):
        save(tmp_path / f"images/Frame{i}.png", scene(i).image)
        save(tmp_path / f"masks/Frame{i}.png", scene(i).label % 2)
    return tmp_path


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("line", ["Frame{0}", "C:\\x\\images\\FRAME{0}.png,masks\\FRAME{0}.png"])
def test_a_split_list_reads_alike_however_it_is_saved(pairs, line, saving):
    for split, numbers in (("train", (0, 2)), ("val", (1,))):
        text = "".join(line.format(i) + "\n" for i in numbers)
        (pairs / f"{split}.txt").write_bytes(SAVINGS[saving](text).encode())
    dataset = open_data(pairs)
    assert [entry.name for entry in dataset.split("train")] == ["Frame0", "Frame2"]
    assert [entry.name for entry in dataset.split("val")] == ["Frame1"]


def test_a_title_cannot_shift_a_plain_list_of_names(pairs):
    (pairs / "classes.txt").write_text("My project\nroad\ncar\n")
    with pytest.raises(UserError, match="title"):
        open_data(pairs)


def test_our_own_table_reads_back(tmp_path):
    labels = LabelSpace.from_names(["7", "a;b", "c, d", "=sum", "lane 1"])
    (tmp_path / "classes.csv").write_bytes(class_table_bytes(labels))
    assert tuple(row.name for row in read_class_table(tmp_path / "classes.csv")) == labels.names
