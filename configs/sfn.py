"""The Swift Factorized Network. A value of 0 means "choose it from the data and the budget"."""

from typing import Any

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "method": "sfn",
            "seed": 0,
            "model": {
                "network": "sfn",  # tapered, guided, erf_pspnet, or your own as module:name
                "network_args": {},  # keyword arguments for your own
                # resnet14, 16, 34 or 50, mobilenetv2, dinov2_small or dinov2_base; without
                # published weights, resnet10, tiny or dinov2_tiny; or your own as module:name
                "encoder": "resnet18",
                "encoder_args": {},  # keyword arguments, such as DINOv2's rank of adapters
                "weights": "imagenet",  # the published ones; "none"; or a safetensors file
                "backbone": "dinov2_base",  # of the guided network
                "block": "early_merge",  # late_merge, erf, swiftnet
                "width": 128,
                "grids": (8, 4, 2, 1),
                "dilations": (1, 2, 3),  # of the erf block, coarse to fine
                "classifier": "convolution",  # or graph
                "graph": (),  # classes x classes; empty: from the importance groups
                "aligned": True,  # False stretches the decoder's maps, as the paper's code does
            },
            "data": {
                "height": 0,  # the working height; 0: the training frames' median
                "crop": 0,
                "holdout": "",  # patterns of training frames to set aside as the split "holdout"
                "train_on_val": False,
                "groups": (),  # three lists of class names, least important first
                "protected": (),  # class names
                "shares": (),  # of the samples, for each --data; empty: by their frames
                "args": {},  # keyword arguments for a function given as --data
                "cache_mb": 2048,
            },
            "augment": {
                "min_scale": 0.75,
                "max_scale": 1.4,
                "flip": True,
                "jitter": 1.0,
                "rare_share": 0.5,
                "paste_share": 0.15,
                "object_balance": 0.5,
                "mix_share": 0.0,
                "camera_share": 0.0,
                "night_share": 0.0,
                "countryside_share": 0.0,
            },
            "loss": {
                "kind": "cross_entropy",  # importance_aware, or your own as module:name
                "args": {},  # keyword arguments, such as importance_aware's lambda_ and alpha
                "class_weight_power": 0.75,  # of the paper's weights; 0: none
                "dice": 3.0,
            },
            "optimizer": {
                "kind": "muon",  # or adamw; or adam or sgd, which add the decay to the gradient
                "learning_rate": 2.5e-3,
                "pretrained_rate": 0.06,  # share of the rate and decay for imported layers
                "weight_decay": 0.02,
                "warmup": 0.03,  # share of the steps
                "final_rate": 0.0025,  # share of the rate that the cosine ends at
                "drop_every": 0,  # steps between tenfold drops, instead of the cosine
                "muon_layers": "new",  # or narrow: those up to 256 wide that have the full rate
            },
            "train": {
                "steps": 0,
                "batch": 0,  # over all devices, hosts and accumulated parts
                "accumulate": 1,
                "freeze_batch_norm": False,
                "precision": "auto",  # bfloat16 where the hardware has it, else float32
                "checkpoint_every": 0,
                "validations": 4,
            },
            "predict": {  # These need no retraining.
                "rule": "bayes",  # or ml
                "softening": 0.98,  # of the ml rule's prior; 1 is literal
            },
        }
    )


_TAPERED = {"model.network": "tapered", "model.encoder": "resnet16"}
# An eighth of BDD's training rides is set aside, to choose settings on.
_WITH_BDD = {"data.holdout": "???????[01]-*", "data.shares": (1, 2)}
_PAPER_LOSS = {"loss.dice": 0.0, "loss.class_weight_power": 1.0, "augment.object_balance": 0.0}
_PLAIN_LOSS = _PAPER_LOSS | {"augment.rare_share": 0.0, "augment.paste_share": 0.0}

PRESETS: dict[str, dict[str, Any]] = {
    # Applied first when there is no --data.
    "generated": {
        "model.weights": "none",
        "data.crop": 128,
        "train.steps": 240,
        "train.batch": 4,
        "train.validations": 1,
    },
    # The rows of the paper's Table 1.
    "swiftnet": {"model.block": "swiftnet", "model.grids": (8, 4, 2)},
    "erf_123": {"model.block": "erf", "model.dilations": (1, 2, 3)},
    "erf_248": {"model.block": "erf", "model.dilations": (2, 4, 8)},
    "late_merge": {"model.block": "late_merge"},
    "early_merge": {"model.block": "early_merge"},
    "erf_pspnet": {"model.network": "erf_pspnet", "model.weights": "none"},
    # Not in the paper: a faster decoder, on ResNet-18 less its last block.
    "tapered": _TAPERED,
    # The bundled model's stages, whose commands the model card has. First, CamVid alone.
    "bundled": _TAPERED
    | {
        "data.crop": 320,
        "train.batch": 6,
        "train.steps": 7200,
        "train.validations": 8,
        "augment.min_scale": 0.7,
        "augment.max_scale": 1.6,
        "augment.mix_share": 0.25,
        "augment.camera_share": 0.5,
        "loss.class_weight_power": 0.5,
        "optimizer.weight_decay": 0.04,
    },
    # A short stage after that and after `taught`, as in `sfn:bundled,finish`.
    "finish": {
        "seed": 1,
        "train.steps": 800,
        "train.freeze_batch_norm": True,
        "train.validations": 0,
        "augment.countryside_share": 0.2,
        "optimizer.learning_rate": 3e-4,
    },
    # CamVid and the photos of BDD that the accurate model labels.
    "taught": _TAPERED
    | _WITH_BDD
    | {
        "data.shares": (1, 3),
        "data.crop": 320,
        "train.batch": 6,
        "train.steps": 3764,
        "train.validations": 4,
        "augment.min_scale": 0.75,
        "augment.max_scale": 1.5,
        "augment.rare_share": 0.6,
        "augment.paste_share": 0.25,
        "augment.mix_share": 0.1,
        "augment.camera_share": 0.3,
        "augment.night_share": 0.05,
        "loss.class_weight_power": 0.4,
        "optimizer.learning_rate": 2e-3,
        "optimizer.pretrained_rate": 0.15,
        "optimizer.weight_decay": 0.04,
    },
    # The accurate model's recipe. The model card has its commands.
    "accurate": {
        "model.network": "guided",
        "model.encoder": "resnet14",
        "data.crop": 256,
        "train.batch": 6,
        "train.steps": 800,
        "augment.min_scale": 0.8,
        "augment.paste_share": 0.0,
        "augment.camera_share": 0.6,
        "augment.night_share": 0.25,
        "loss.class_weight_power": 0.4,
        "optimizer.weight_decay": 0.05,
    },
    # Its second round, for --data camvid --data BDD, with the first as --init and --teacher.
    "second_round": _WITH_BDD | {"train.steps": 2200, "augment.night_share": 0.15},
    # What `streetseg adapt` trains with.
    "adapt": {
        "train.validations": 0,
        "train.freeze_batch_norm": True,
        "augment.min_scale": 0.8,
        "augment.max_scale": 1.3,
        "augment.jitter": 0.6,
        "augment.rare_share": 0.3,
        "loss.class_weight_power": 0.4,
        "optimizer.learning_rate": 6e-4,
        "optimizer.pretrained_rate": 0.15,
    },
    # Encoders.
    "resnet50": {"model.encoder": "resnet50"},
    "dinov2_small": {"model.encoder": "dinov2_small"},
    "dinov2_base": {"model.encoder": "dinov2_base"},
    "adapters": {"model.encoder_args.rank": 8},  # after either of those two
    "resnet34": {"model.encoder": "resnet34"},
    "mobilenet": {"model.encoder": "mobilenetv2"},
    "scratch": {"model.weights": "none"},
    # The paper's training, and its three ways to raise recall.
    "plain_loss": _PLAIN_LOSS,
    "paper": _PLAIN_LOSS
    | {
        "augment.max_scale": 1.25,
        "augment.jitter": 0.0,
        "optimizer.kind": "adam",
        "optimizer.learning_rate": 4e-4,
        "optimizer.pretrained_rate": 0.25,
        "optimizer.weight_decay": 1e-4,
        "optimizer.warmup": 0.0,
    },
    "importance_aware": _PAPER_LOSS | {"loss.kind": "importance_aware"},
    "graph_classifier": {"model.classifier": "graph"},
    "maximum_likelihood": {"predict.rule": "ml"},
    "literal_likelihood": _PAPER_LOSS
    | {"loss.class_weight_power": 0.0, "predict.rule": "ml", "predict.softening": 1.0},
    # CamVid's val clip is easy. This sets aside a day sequence and the end of the dusk one.
    "camvid_holdout": {"data.holdout": "0006R0_*,0001TP_008*"},
}

# A sweep is a list of trials, or a grid whose every combination is one. "presets" is a key too.
SWEEPS: dict[str, Any] = {
    "table1": {
        "presets": ["swiftnet", "erf_pspnet", "erf_123", "erf_248", "late_merge", "early_merge"],
        "seed": [0, 1],
    },
    "recall": [
        {"presets": "plain_loss"},
        {"presets": "plain_loss,importance_aware"},
        {"presets": "plain_loss,graph_classifier"},
        {"presets": "plain_loss,maximum_likelihood"},
        {"presets": "plain_loss,literal_likelihood"},
        {"presets": ""},
    ],
    "people": {"augment.paste_share": [0.0, 0.3], "augment.object_balance": [0.0, 0.5]},
    "learning_rate": {"optimizer.learning_rate": [1e-3, 2.5e-3], "seed": [0, 1]},
}
