"""The classes and standard splits of CamVid, Cityscapes, SIFT Flow Street and Pascal VOC."""

import dataclasses
import re

from streetseg_jax.data.codec import MaskCodec, pack
from streetseg_jax.data.labels import VOID, LabelSpace

# Each of the 11 classes, with the original classes that it takes in. The first gives its colour.
_CAMVID = {
    "sky": {"Sky": (128, 128, 128)},
    "building": {
        "Building": (128, 0, 0),
        "Wall": (64, 192, 0),
        "Archway": (192, 0, 128),
        "Bridge": (0, 128, 64),
        "Tunnel": (64, 0, 64),
    },
    "pole": {"Column_Pole": (192, 192, 128), "TrafficCone": (0, 0, 64)},
    "road": {
        "Road": (128, 64, 128),
        "LaneMkgsDriv": (128, 0, 192),
        "LaneMkgsNonDriv": (192, 0, 64),
    },
    "sidewalk": {
        "Sidewalk": (0, 0, 192),
        "ParkingBlock": (64, 192, 128),
        "RoadShoulder": (128, 128, 192),
    },
    "tree": {"Tree": (128, 128, 0), "VegetationMisc": (192, 192, 0)},
    "sign": {
        "SignSymbol": (192, 128, 128),
        "Misc_Text": (128, 128, 64),
        "TrafficLight": (0, 64, 64),
    },
    "fence": {"Fence": (64, 64, 128)},
    "car": {
        "Car": (64, 0, 128),
        "SUVPickupTruck": (64, 128, 192),
        "Truck_Bus": (192, 128, 192),
        "OtherMoving": (128, 64, 64),
        "Train": (192, 64, 128),
    },
    "pedestrian": {
        "Pedestrian": (64, 64, 0),
        "Child": (192, 128, 64),
        "CartLuggagePram": (64, 0, 192),
        "Animal": (64, 128, 64),
    },
    "bicyclist": {"Bicyclist": (0, 128, 192), "MotorcycleScooter": (192, 0, 192)},
}
# CamVid's olive pedestrians and violet cars vanish in an overlay, so ours are red and amber.
_BRIGHTER = {"pedestrian": (255, 30, 60), "car": (255, 170, 0)}
CAMVID = LabelSpace.from_names(
    _CAMVID, [_BRIGHTER.get(name, next(iter(parts.values()))) for name, parts in _CAMVID.items()]
)
CAMVID_ORIGINAL_NAMES = {n: i for i, parts in enumerate(_CAMVID.values()) for n in parts}
CAMVID_CODEC = MaskCodec(
    by_value={i: i for i in range(11)} | {11: VOID, VOID: VOID},
    by_colour={0: VOID}
    | {int(pack(c)): i for i, parts in enumerate(_CAMVID.values()) for c in parts.values()},
    stray_share=0.01,  # the official Seq05VD_f02610_L.png has stray colours
)


def camvid_split(name: str) -> str | None:
    """The standard split of a CamVid frame, or None for any other name."""
    match = re.fullmatch(r"(0001TP|0006R0|0016E5|Seq05VD)_f?([0-9]+)", name.split("/")[-1])
    if not match:
        return None
    sequence, frame = match[1], int(match[2])
    if sequence == "Seq05VD" or (sequence == "0001TP" and frame >= 8550):
        return "test"
    return "val" if sequence == "0016E5" and 7959 <= frame <= 8159 else "train"


# name: label id, colour, importance group (the SFN paper's Tables 3 and 4)
_CITYSCAPES = {
    "road": (7, (128, 64, 128), 1),
    "sidewalk": (8, (244, 35, 232), 2),
    "building": (11, (70, 70, 70), 1),
    "wall": (12, (102, 102, 156), 1),
    "fence": (13, (190, 153, 153), 2),
    "pole": (17, (153, 153, 153), 2),
    "traffic light": (19, (250, 170, 30), 3),
    "traffic sign": (20, (220, 220, 0), 3),
    "vegetation": (21, (107, 142, 35), 1),
    "terrain": (22, (152, 251, 152), 1),
    "sky": (23, (70, 130, 180), 1),
    "person": (24, (220, 20, 60), 2),
    "rider": (25, (255, 0, 0), 3),
    "car": (26, (0, 0, 142), 2),
    "truck": (27, (0, 0, 70), 3),
    "bus": (28, (0, 60, 100), 3),
    "train": (31, (0, 80, 100), 3),
    "motorcycle": (32, (0, 0, 230), 3),
    "bicycle": (33, (119, 11, 32), 3),
}
CITYSCAPES = dataclasses.replace(
    LabelSpace.from_names(_CITYSCAPES, [colour for _, colour, _ in _CITYSCAPES.values()]),
    groups=tuple(group for _, _, group in _CITYSCAPES.values()),
)
CITYSCAPES_LABEL_IDS = tuple(label_id for label_id, _, _ in _CITYSCAPES.values())
# The colours of the labels that it does not score. Its pole groups share the colour of poles.
_CITYSCAPES_VOID = 0, 0x6F4A00, 0x510051, 0xFAAAA0, 0xE6968C, 0xB4A5B4, 0x966464, 0x96785A, 90, 110
CITYSCAPES_CODEC = MaskCodec(
    dict.fromkeys([*range(34), VOID], VOID) | {v: i for i, v in enumerate(CITYSCAPES_LABEL_IDS)},
    {**dict.fromkeys(_CITYSCAPES_VOID, VOID), **MaskCodec.of(CITYSCAPES).by_colour},
)
CITYSCAPES_TRAIN_ID_CODEC = MaskCodec({i: i for i in range(19)} | {19: VOID, VOID: VOID})
# The official scorer's average instance sizes in pixels, which weight iIoU.
CITYSCAPES_INSTANCE_SIZES = {
    "person": 3462.4756337644,
    "rider": 3930.4788056518,
    "car": 12794.0202738185,
    "truck": 27855.1264367816,
    "bus": 35732.1511111111,
    "train": 67583.7075812274,
    "motorcycle": 6298.7200839748,
    "bicycle": 4672.3249222261,
}

_SIFT_FLOW = {
    "road": (128, 64, 128),
    "sky": (70, 130, 180),
    "sidewalk": (244, 35, 232),
    "building": (70, 70, 70),
    "tree": (107, 142, 35),
    "car": (0, 0, 142),
    "field": (152, 251, 152),
    "fence": (190, 153, 153),
    "person": (220, 20, 60),
    "crosswalk": (255, 255, 255),
    "sign": (220, 220, 0),
    "streetlight": (250, 170, 30),
    "bus": (0, 60, 100),
    "bridge": (150, 100, 100),
    "window": (0, 200, 200),
    "mountain": (130, 90, 40),
}
SIFT_FLOW = LabelSpace.from_names(_SIFT_FLOW, list(_SIFT_FLOW.values()))

VOC_NAMES = """background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog
horse motorbike person pottedplant sheep sofa train tvmonitor""".split()


def voc_colours(count: int) -> list[int]:
    """Pascal VOC's palette, which spreads the bits of an index over the three channels."""
    bits = [(bit, 23 - 8 * (bit % 3) - bit // 3) for bit in range(8)]
    return [sum((index >> bit & 1) << place for bit, place in bits) for index in range(count)]
