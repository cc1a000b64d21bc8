import os
import shutil
import socket
from pathlib import Path

import filelock
import numpy as np
import pytest
from scipy import ndimage

os.environ["JAX_PLATFORMS"] = "cpu"

from streetseg_jax import runtime
from tests.helpers import TINY_SCNN, TINY_SFN, flags, save, scene, streetseg, write_scenes

runtime.keep_freed_memory()


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """Makes a thing once, for all of pytest's workers."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def once(name, make):
        with filelock.FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                make(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return once


@pytest.fixture(scope="session", autouse=True)
def _offline(shared):
    """Caches lie in a temporary folder, and only loopback can be reached."""
    caches, connect = shared("caches", Path.mkdir), socket.socket.connect

    def loopback_only(self, address):
        assert self.family == socket.AF_UNIX or address[0] in ("127.0.0.1", "::1"), address
        return connect(self, address)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STREETSEG_CACHE", str(caches))
        patch.setenv("HF_HOME", str(caches / "hub"))
        patch.setenv("HF_HUB_CACHE", str(caches / "hub"))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setattr(socket.socket, "connect", loopback_only)
        runtime.cache_compilations()
        yield


@pytest.fixture(scope="session")
def scenes(shared):
    return shared("scenes", lambda root: write_scenes(root, train=24, val=6, test=24))


def _trained(shared, scenes, config, overrides):
    def train(run):
        arguments = "--config", config, "--data", scenes, "--workdir", run
        assert streetseg(*arguments, *flags(overrides)) == 0

    return shared(config, train)


@pytest.fixture(scope="session")
def sfn_run(shared, scenes):
    """A small SFN that has learnt the scenes. Tests that change it take `sfn_copy`."""
    return _trained(shared, scenes, "sfn", TINY_SFN | {"train.steps": 200, "train.validations": 2})


@pytest.fixture(scope="session")
def scnn_run(shared, scenes):
    return _trained(shared, scenes, "scnn", TINY_SCNN)


@pytest.fixture
def sfn_copy(sfn_run, tmp_path):
    return Path(shutil.copytree(sfn_run, tmp_path / "copy"))


@pytest.fixture
def refused(capsys):
    """Runs a command that must fail with one message and status 2, and returns the message."""

    def run(*arguments):
        capsys.readouterr()
        assert streetseg(*arguments) == 2
        message = capsys.readouterr().err
        assert message.count("Error: ") == 1 and "Traceback" not in message
        return message

    return run


@pytest.fixture
def real_data():
    if not os.environ.get("STREETSEG_TEST_DATA"):
        pytest.skip("STREETSEG_TEST_DATA is not set")
    return Path(os.environ["STREETSEG_TEST_DATA"])


@pytest.fixture(scope="session")
def boxed(shared):
    """Scenes in YOLO's layout, with a box on each person."""

    def write(root):
        for seed in range(3000, 3020):
            example, split, lines = scene(seed), "train" if seed < 3008 else "val", []
            for rows, columns in ndimage.find_objects(ndimage.label(example.label > 8)[0]):
                low, high = np.array([[columns.start, rows.start], [columns.stop, rows.stop]]) / [
                    64,
                    48,
                ]
                lines.append(" ".join(map(str, [1, *(low + high) / 2, *high - low])))
            save(root / f"images/{split}/{seed}.png", example.image)
            (root / "labels" / split).mkdir(parents=True, exist_ok=True)
            (root / f"labels/{split}/{seed}.txt").write_text("\n".join(lines))
        (root / "data.yaml").write_text(
            "train: images/train\nval: images/val\nnames: [bike, person]"
        )

    return shared("boxed", write)
