"""FCN-8s and FCN-32s on AlexNet, the superpixel paper's baselines. 0 means "choose it"."""

from typing import Any

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "method": "fcn",
            "seed": 0,
            "model": {
                "stride": 8,  # or 32
                "width": 4096,  # of fc6 and fc7
                "weights": "none",  # or AlexNet's .onnx or .caffemodel file
                "aligned": True,  # False stretches the maps at sizes that 32 does not divide
            },
            "data": {
                "height": 256,  # the working height; 0: the training frames' median
                "crop": 256,
                "holdout": "",  # patterns of training frames to set aside as the split "holdout"
                "train_on_val": False,
                "groups": (),  # three lists of class names, least important first
                "protected": (),  # class names
                "shares": (),  # of the samples, for each --data; empty: by their frames
                "args": {},  # keyword arguments for a function given as --data
                "cache_mb": 2048,
            },
            "augment": {"min_scale": 1.0, "max_scale": 1.25, "flip": True, "jitter": 0.5},
            "loss": {"kind": "cross_entropy", "args": {}, "class_weight_power": 0.0, "dice": 0.0},
            "optimizer": {
                "kind": "adamw",  # muon, adam, sgd
                "learning_rate": 2e-4,
                "pretrained_rate": 0.1,  # share of the rate and decay for imported layers
                "first_rate": 1.0,  # the same for conv1, whose inputs are not scaled
                "muon_layers": "narrow",  # those up to 256 wide that have the full rate; or all
                "weight_decay": 0.02,
                "warmup": 0.05,  # share of the steps
                "final_rate": 0.01,  # share of the rate that the cosine ends at
                "drop_every": 0,  # steps between tenfold drops, instead of the cosine
            },
            "train": {
                "steps": 0,
                "batch": 0,  # over all devices, hosts and accumulated parts
                "accumulate": 1,
                "freeze_batch_norm": False,
                "precision": "auto",  # bfloat16 where the hardware has it, else float32
                "checkpoint_every": 0,
                "validations": 2,
            },
            "predict": {"rule": "bayes", "softening": 0.98},
        }
    )


PRESETS: dict[str, dict[str, Any]] = {
    # Applied first when there is no --data.
    "generated": {
        "model.width": 256,
        "data.height": 0,
        "data.crop": 128,
        "train.steps": 300,
        "train.batch": 4,
        "optimizer.learning_rate": 5e-4,
    },
    "fcn8s": {"model.stride": 8},
    "fcn32s": {"model.stride": 32},
    # Starting weights for every AlexNet, from --data camvid --data BDD --teacher bundled.
    "distilled": {
        "model.stride": 32,
        "model.width": 256,
        "data.shares": (2, 1),
        "train.batch": 8,
        "train.steps": 1500,
        "loss.class_weight_power": 0.5,
        "optimizer.kind": "muon",
        "optimizer.muon_layers": "all",
        "optimizer.first_rate": 1 / 64,
        "optimizer.learning_rate": 1.5e-3,
        "optimizer.weight_decay": 0.1,
    },
    # With that run as --init, which widens it.
    "from_distilled": {
        "data.train_on_val": True,
        "train.batch": 8,
        "train.steps": 120,
        "optimizer.first_rate": 1 / 64,
        "loss.class_weight_power": 0.5,
    },
}

SWEEPS: dict[str, Any] = {"strides": {"presets": ["fcn32s", "fcn8s"]}}
