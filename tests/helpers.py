import json
import subprocess
import time

import jax
import numpy as np
from PIL import Image

from streetseg_jax import cli, runtime
from streetseg_jax.data.generated import generate_scene
from streetseg_jax.data.known import CAMVID

# Small networks and frames. Tests that share these settings share their compilations.
TINY_SFN = {
    "model.encoder": "tiny",
    "model.weights": "none",
    "model.width": 16,
    "model.block": "swiftnet",
    "model.grids": (2,),
    "optimizer.kind": "adamw",
    "optimizer.learning_rate": 4e-3,
    "data.crop": 48,
    "train.batch": 4,
    "train.steps": 12,
    "train.precision": "float32",
    "train.validations": 0,
}
TINY_SCNN = {
    "model.encoder": "tiny",
    "model.weights": "none",
    "model.width": 32,
    "superpixels.count": 40,
    "augment.kind": "flip",
    "augment.per_frame": 32,
    "optimizer.kind": "adamw",
    "optimizer.learning_rate": 6e-3,
    "train.batch": 1,
    "train.steps": 96,
    "train.validations": 0,
}


def assert_close(actual, expected, tolerance):
    """Every array of a tree agrees to a share of its range."""
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert np.shape(ours) == np.shape(theirs)
        scale = max(np.ptp(theirs), np.abs(theirs).max(), 1e-12)
        assert np.abs(np.asarray(ours) - theirs).max() <= tolerance * scale


def scene(seed, height=48, width=64):
    return generate_scene(seed, height, width)


def save(path, array, palette=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(array)
    if palette is not None:
        image.putpalette(np.asarray(palette, np.uint8).tobytes())
    image.save(path, **options)
    return path


def write_scenes(root, **counts):
    """Generated scenes as images/SPLIT and masks/SPLIT, with a class table."""
    for place, (split, count) in enumerate(counts.items()):
        for seed in range(1000 * place, 1000 * place + count):
            example = scene(seed)
            save(root / "images" / split / f"f{seed}.png", example.image)
            save(root / "masks" / split / f"f{seed}.png", example.label)
    rows = "".join(f"{i},{name}\n" for i, name in enumerate(CAMVID.names))
    (root / "classes.csv").write_text("id,name\n" + rows)
    return root


def flags(overrides):
    return [f"--config.{key}={value}" for key, value in overrides.items()]


def streetseg(*arguments):
    """The exit status of a command, run in this process."""
    return cli.main([str(argument) for argument in arguments])


def spawn(*arguments, devices=1):
    """A command in a process of its own."""
    command, environment = runtime.own_command(*arguments)
    environment["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={devices}"
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, env=environment, **output)


def finish(process, status=0):
    try:
        output = process.communicate(timeout=400)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def wait_for_step(run, step, process):
    log = run / "metrics.jsonl"
    while not (log.exists() and log.read_bytes().count(b"\n") >= step):
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.005)


def read_json(path):
    return json.loads(path.read_text())


def metric_rows(run):
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [(row["step"], row["loss"]) for row in rows]
