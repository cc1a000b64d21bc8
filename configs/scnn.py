"""The superpixel CNN with context transfer. A value of 0 means "choose it from the budget"."""

from typing import Any

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    return ConfigDict(
        {
            "method": "scnn",
            "seed": 0,
            "model": {
                "form": "compact",  # masked, which sees one superpixel; or alexnet, the paper's
                "encoder": "resnet18",  # of the compact form, and of deep retrieval
                "weights": "imagenet",  # "none" or a file: safetensors; .onnx or .caffemodel
                "width": 256,  # of fc6 and fc7; the masked form's convolutions grow with it
                "priors": True,  # False moves each superpixel to a random place
                "scene_weights": "",  # for retrieval: Places AlexNet's file; empty: as `weights`
            },
            "superpixels": {
                "count": 150,
                "compactness": 20.0,
                "smallest": 0.5,  # of the mean area; a smaller one joins a neighbour
                "balance": 0.0,  # scores are divided by their class's share to this power
            },
            "data": {
                "holdout": "",  # patterns of training frames to set aside as the split "holdout"
                "train_on_val": False,
                "majority": (),  # class names; empty: sky, building and road, or the largest
                "groups": (),  # three lists of class names, least important first
                "protected": (),  # class names
                "shares": (),  # of the samples, for each --data; empty: by their frames
                "args": {},  # keyword arguments for a function given as --data
                "cache_mb": 2048,
            },
            "augment": {
                "kind": "hierarchical",  # flip, none
                "per_frame": 192,  # superpixels drawn from each frame of a batch
                "jitter": 1.0,
                "shake": 0,  # pixels that the masked form's windows move by; it mirrors them too
            },
            "loss": {"class_weight_power": 0.5},  # of 1 / ln(1.02 + share); 0: none
            "optimizer": {
                "kind": "adamw",  # muon, adam, sgd
                "learning_rate": 2e-3,
                "pretrained_rate": 0.1,  # share of the rate and decay for imported layers
                "first_rate": 1.0,  # the same for AlexNet's conv1, whose inputs are not scaled
                "muon_layers": "narrow",  # those up to 256 wide that have the full rate; or all
                "weight_decay": 0.05,
                "warmup": 0.03,  # share of the steps
                "final_rate": 0.0025,  # share of the rate that the cosine ends at
                "drop_every": 0,  # steps between tenfold drops, instead of the cosine
            },
            "train": {
                "steps": 0,
                "batch": 0,  # frames, over all devices, hosts and accumulated parts
                "accumulate": 1,
                "freeze_batch_norm": False,
                "precision": "auto",  # bfloat16 where the hardware has it, else float32
                "checkpoint_every": 0,
                "validations": 2,
            },
            "predict": {  # These need no retraining.
                "mrf_lambda": 0.03,
                "neighbours": 50,
                "edge_weight": "decreasing",  # literal, hard
                "retrieval": "auto",  # deep where there are weights for it, else handcrafted
            },
        }
    )


# Neither colour changes nor class weights, so that `augment.kind` is all the augmentation.
_BARE = {"augment.jitter": 0.0, "loss.class_weight_power": 0.0}
_MASKED = _BARE | {
    "model.form": "masked",
    "model.scene_weights": "imagenet",
    "augment.per_frame": 32,
    "optimizer.kind": "muon",
    "optimizer.learning_rate": 2.5e-3,
    "optimizer.weight_decay": 0.5,
    "superpixels.balance": 1.0,
    "predict.mrf_lambda": 0.2,
}
_ADAMW = {
    "model.weights": "none",
    "optimizer.kind": "adamw",
    "optimizer.learning_rate": 1e-4,
    "optimizer.warmup": 0.05,
    "optimizer.drop_every": 0,
}
_FROM_DISTILLED = _ADAMW | {
    "augment.per_frame": 6,
    "train.batch": 8,
    "optimizer.pretrained_rate": 1.0,
    "optimizer.first_rate": 1 / 64,
    "superpixels.balance": 0.5,
    "predict.mrf_lambda": 0.3,
    "predict.edge_weight": "decreasing",
}

PRESETS: dict[str, dict[str, Any]] = {
    # Applied first when there is no --data.
    "generated": {
        "model.encoder": "resnet10",
        "model.weights": "none",
        "augment.kind": "flip",
        "train.steps": 200,
        "train.validations": 1,
    },
    # The paper's view of one superpixel and its place, in a network that trains on a CPU.
    "masked": _MASKED,
    # The same for a longer run, which would else learn its superpixels by heart.
    "long": _MASKED
    | {
        "data.train_on_val": True,
        "superpixels.compactness": 14.0,
        "superpixels.smallest": 0.2,
        "augment.jitter": 0.6,
        "augment.shake": 4,
        "optimizer.weight_decay": 0.3,
        "train.steps": 4500,
    },
    # The paper's form and recipe. Give it --config.model.weights=bvlcalexnet-12.onnx.
    "alexnet": _BARE
    | {
        "model.form": "alexnet",
        "model.width": 4096,
        "model.scene_weights": "imagenet",
        "data.train_on_val": True,
        "augment.per_frame": 2,
        "optimizer.kind": "sgd",
        "optimizer.learning_rate": 1e-3,
        "optimizer.weight_decay": 5e-4,
        "optimizer.warmup": 0.0,
        "optimizer.drop_every": 10_000,
        "predict.mrf_lambda": 0.5,
        "predict.edge_weight": "literal",
    },
    "scratch": {"model.weights": "none"},
    # After `alexnet`, where its ImageNet weights are not at hand.
    "alexnet_scratch": _ADAMW,
    # Or, with a run of `fcn:distilled` as --init. It is as narrow as that run, and so faster.
    "from_distilled": _FROM_DISTILLED
    | {
        "model.width": 256,
        "data.train_on_val": False,
        "optimizer.kind": "muon",
        "optimizer.muon_layers": "all",
        "optimizer.learning_rate": 1e-3,
        "optimizer.weight_decay": 0.1,
        "train.steps": 1700,
    },
    # The paper's width, with a run of `from_distilled` as --init.
    "widened": _FROM_DISTILLED | {"optimizer.learning_rate": 5e-6, "train.steps": 60},
    # The paper's ablations, as in `scnn:masked,flip`.
    "no_augmentation": _BARE | {"augment.kind": "none"},
    "flip": _BARE | {"augment.kind": "flip"},
    "no_priors": {"model.priors": False},
    "no_balance": {"superpixels.balance": 0.0},
    "no_mrf": {"predict.mrf_lambda": 0.0},
    "hard_mrf": {"predict.edge_weight": "hard"},
    "handcrafted": {"predict.retrieval": "handcrafted"},
    # The paper trains on train and val.
    "train_on_val": {"data.train_on_val": True},
    "camvid_holdout": {"data.holdout": "0006R0_*,0001TP_008*"},
}

# A sweep is a list of trials, or a grid whose every combination is one. "presets" is a key too.
SWEEPS: dict[str, Any] = {
    "ablations": {
        "presets": [
            "masked,no_balance,no_augmentation,no_priors,no_mrf",
            "masked,no_balance,no_augmentation,no_mrf",
            "masked,no_balance,flip,no_mrf",
            "masked,no_balance,no_mrf",
            "masked,no_balance",
            "masked,no_balance,hard_mrf",
            "masked,no_balance,handcrafted",
            "masked",
        ]
    },
    "lambda": {
        "predict.edge_weight": ["literal", "decreasing", "hard"],
        "predict.mrf_lambda": [0.0, 0.01, 0.03, 0.1, 0.5, 1.0],
    },
}
