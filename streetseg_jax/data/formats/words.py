"""What the whole words of a file's or folder's name say. Parts of words say nothing."""

import functools
import re
import unicodedata

PHOTO = set("image images img imgs photo photos frame frames jpeg jpg rgb camera leftimg".split())
INSTANCES = set("instance instances inst instanceids instancetrainids segmentationobject".split())
LABEL = set(
    "mask masks label labels annot annots annotation annotations ann anns gt gts gtfine truth "
    "groundtruth seg segs segmentation segmentations semantic target targets labelids "
    "labeltrainids colormaps".split()
)
# Pictures that accompany a photo and are never its labels.
OTHER = set(
    "depth disparity panoptic overlay overlays viz vis visualization visualisation "
    "visualizations preview previews gtcoarse".split()
)
PREDICTION = set("pred preds predicted prediction predictions".split())
# Of several files for one frame, those with these words give way: copies made for the eye.
SECOND = set("color colour colors colours colormaps rgb human sequence coarse demo".split())
_SPLITS = {
    word: split
    for split, forms in {
        "train": "train training",
        "val": "val valid validation",
        "test": "test testing",
    }.items()
    for word in forms.split()
}
_FILLER = set("set sets data split splits list lists files ids id names prepped png class".split())
_KNOWN = PHOTO | INSTANCES | LABEL | OTHER | PREDICTION | SECOND | _FILLER | set(_SPLITS)
_ONE = re.compile("|".join(sorted(_KNOWN, key=len, reverse=True)))


def fold(name: str) -> str:
    """One spelling for the forms that file systems and people treat as the same."""
    return unicodedata.normalize("NFC", name).casefold()


@functools.lru_cache(4096)
def words_of(name: str) -> frozenset[str]:
    """`trainannot` and `SegmentationClass` are two words each, and `constraint` is one."""
    found = []
    for run in re.findall(r"[^\W\d_]+", fold(name)):
        found += parts if "".join(parts := _ONE.findall(run)) == run else [run]
    camel = re.findall(r"[A-Z]?[a-z]+", name)
    is_split_up = any(word not in _KNOWN for word in found) and len(camel) > len(found)
    return frozenset(map(fold, camel) if is_split_up and name.isascii() else found)


def split_in(name: str) -> str:
    """The one split that a name mentions, or ""."""
    found = {_SPLITS[word] for word in words_of(name) if word in _SPLITS}
    return found.pop() if len(found) == 1 else ""


def split_named(name: str) -> str:
    """The split that a name says and says nothing else: `val2017`, but not `train_station`."""
    return split_in(name) if words_of(name) <= _KNOWN - SECOND else ""


def apart_from_split(name: str) -> frozenset[str]:
    return words_of(name).difference(_SPLITS)
