"""Every verb through the command line, on a small and a large input, with warm caches."""

import argparse
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

from streetseg_jax import runtime
from streetseg_jax.progress import text_table

# SMALL and LARGE are data sets, PHOTOS and VIDEO footage, and PHOTO is one of the photos.
COMMANDS = """
inspect SMALL
inspect LARGE
predict PHOTO --out one
predict PHOTOS --out many
predict VIDEO --out video
predict VIDEO --objects --labels --out tracked
evaluate --model bundled --data SMALL --out scored
evaluate --model bundled --data LARGE --out scored-large
score --predictions many --data LARGE --out rescored
export --out m.streetseg
export --out m.onnx
export --out int8.onnx --int8 --data LARGE --allow-loss
calibrate --model m.streetseg --data SMALL --miss-rate 0.3
calibrate --model m.streetseg --data LARGE --miss-rate 0.1
compare bundled m.streetseg --data SMALL --out compared
compare bundled m.streetseg --data LARGE --out compared-large
prelabel PHOTO --count 1 --model bundled --out picked
prelabel VIDEO --count 10 --model bundled --out picked-large
benchmark
"""


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    for name in ("small", "large", "photos", "video"):
        arguments.add_argument(f"--{name}", type=Path, required=True)
    paths = {name.upper(): path.resolve() for name, path in vars(arguments.parse_args()).items()}
    paths["PHOTO"] = min(paths["PHOTOS"].iterdir())
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for line in COMMANDS.strip().splitlines():
            command, environment = runtime.own_command(*(paths.get(w, w) for w in line.split()))
            start = time.perf_counter()
            done = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
            if done.returncode:
                print(shlex.join(command), done.stderr.decode()[-500:])
            rows.append([line, f"{time.perf_counter() - start:.1f}"])
    print(runtime.cpu_name(), text_table(["command", "seconds"], rows), sep="\n")


if __name__ == "__main__":
    main()
