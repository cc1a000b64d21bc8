"""A tally as the contents of metrics.json."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from streetseg_jax.data.known import CITYSCAPES_INSTANCE_SIZES
from streetseg_jax.data.labels import LabelSpace
from streetseg_jax.data.mapping import ClassMapping
from streetseg_jax.evaluation.confusion import defined_mean, iou_of, ratio
from streetseg_jax.evaluation.tally import Tally, biases_of

_SIZE_EDGES = 50, 100, 200, 400, 800, 1600, math.inf


def number(value: Any) -> float | None:
    """A JSON number, or None where the value is undefined."""
    return float(value) if np.isfinite(value) else None


def _people(tally: Tally, mapping: ClassMapping) -> dict[str, Any]:
    frames = np.array(tally.rows["frames"])
    _, objects, missed, false_alarms, *_ = frames.sum(0)
    hits, predicted, true = tally.sums["people"]
    areas, was_missed = np.array(tally.rows["objects"]).reshape(-1, 2).T
    bins = np.digitize(areas, _SIZE_EDGES[1:])
    return {
        "classes": mapping.model.protected_names,
        "by_boxes": bool(tally.sums["boxed"]),
        "objects": int(objects),
        "missed": int(missed),
        "miss_rate": number(ratio(missed, objects)),
        "false_alarms": int(false_alarms),
        "false_alarms_per_frame": float(false_alarms / len(frames)),
        "precision": number(ratio(hits, predicted)),
        "recall": None if tally.sums["boxed"] else number(ratio(hits, true)),
        "by_size": [
            {
                "from_pixels": low,
                "objects": int((bins == i).sum()),
                "missed": int(was_missed[bins == i].sum()),
            }
            for i, low in enumerate(_SIZE_EDGES[:-1])
        ],
        "curves": {name: _curve(tally, name, len(frames)) for name in tally.curves if objects},
    }


def _curve(tally: Tally, name: str, frames: int) -> list[dict[str, Any]]:
    critical = np.array(tally.rows[f"{name}/critical"])
    return [
        {
            "bias": float(bias),
            "miss_rate": float((critical >= bias).mean()),
            "false_alarms_per_frame": float(tally.sums[f"{name}/false_alarms"][i] / frames),
            "precision": number(ratio(*tally.sums[f"{name}/people"][i])),
            "mean_iou": number(defined_mean(iou_of(tally.sums[f"{name}/totals"][i]))),
        }
        for i, bias in enumerate(biases_of(name))
    ]


def _instance_iou(tally: Tally, labels: LabelSpace, sizes: Mapping[str, float]) -> np.ndarray:
    """Each instance counts as one of its class's average size: the official or the split's."""
    count, area, summed_recall = tally.sums["instances"]
    average = np.array(
        [sizes.get(n, a) for n, a in zip(labels.names, ratio(area, count), strict=True)]
    )
    correct, predicted, _ = tally.confusion.totals
    return ratio(average * summed_recall, average * count + predicted - correct)


def summarize(
    tally: Tally, mapping: ClassMapping, protocol: dict[str, Any], data_kind: str
) -> dict[str, Any]:
    confusion, labels = tally.confusion, mapping.labels
    columns = {"iou": confusion.iou, "recall": confusion.recall, "precision": confusion.precision}
    metrics: dict[str, Any] = {
        "pixel_accuracy": number(confusion.pixel_accuracy),
        "mean_class_accuracy": number(confusion.mean_class_accuracy),
        "mean_iou": number(confusion.mean_iou),
    }
    if "instances" in tally.sums:
        sizes = CITYSCAPES_INSTANCE_SIZES if data_kind == "cityscapes" else {}
        columns["instance_iou"] = _instance_iou(tally, labels, sizes)
        metrics["mean_instance_iou"] = number(defined_mean(columns["instance_iou"]))
    groups = np.array(labels.groups or ())
    frames = np.array(tally.rows["frames"])
    return metrics | {
        "classes": [
            {"name": name} | {key: number(values[i]) for key, values in columns.items()}
            for i, name in enumerate(labels.names)
        ],
        "groups": [
            {"group": group, "classes": [labels.names[i] for i in np.flatnonzero(groups == group)]}
            | {
                key: number(defined_mean(values[groups == group]))
                for key, values in columns.items()
            }
            for group in sorted(set(labels.groups or ()), reverse=True)
        ],
        "protected": _people(tally, mapping) if labels.protected else None,
        "confusion": confusion.counts[:, :-1].tolist() if confusion.counts.any() else None,
        "unclassified": confusion.counts[:, -1].tolist() if confusion.counts.any() else None,
        "protocol": protocol
        | {
            "frames": len(frames),
            "frames_trained_on": int(frames[:, 4].sum()),
            "frames_calibrated_on": int(frames[:, 5].sum()),
        },
    }


def headline(metrics: Mapping[str, Any]) -> str:
    """The main scores in a few lines of text."""
    protocol, people = metrics["protocol"], metrics["protected"]
    scores = (
        f"mIoU {percent(metrics['mean_iou'])}, "
        f"mean class {percent(metrics['mean_class_accuracy'])}, "
        f"per pixel {percent(metrics['pixel_accuracy'])}"
    )
    scores = scores if metrics["confusion"] else "boxes give no mIoU"
    lines = [f"{protocol['data']} {protocol['split']}, {protocol['frames']} frames: {scores}"]
    lines[0] += f" ({protocol['engine']})" if "engine" in protocol else ""
    if people and people["objects"]:
        lines.append(
            f"{', '.join(people['classes'])}: missed {people['missed']} of {people['objects']} "
            f"({percent(people['miss_rate'])}%), {people['false_alarms_per_frame']:.2f} false "
            f"alarms a frame, {precision_name(people)} {percent(people['precision'], '%')}"
        )
    elif people:
        lines.append(f"This split holds no protected object ({', '.join(people['classes'])}).")
    return "\n".join(lines + caveats(protocol))


def precision_name(people: Mapping[str, Any]) -> str:
    return "person pixels inside boxes" if people["by_boxes"] else "precision"


def caveats(protocol: Mapping[str, Any]) -> list[str]:
    lines = []
    if calibration := protocol.get("calibration"):
        lines.append(
            f"Calibrated on {calibration['data']} to miss {percent(calibration['miss_rate'])}%."
        )
    if seen := protocol["frames_trained_on"]:
        lines.append(f"Not a held-out score: the model was trained on {seen} of these frames.")
    if seen := protocol["frames_calibrated_on"]:
        lines.append(
            f"Not a held-out miss rate: the model was calibrated on {seen} of these frames."
        )
    if protocol.get("model_labelled"):
        lines.append("These labels are model-labelled, so the scores show agreement, not accuracy.")
    return lines


def percent(value: float | None, unit: str = "") -> str:
    return "n/a" if value is None else f"{100 * value:.1f}{unit}"
