"""Frames to labels: our default beside PyTorch, ONNX Runtime and OpenVINO in each precision.

The peers run with their own defaults. They get the paper's SFN and the bundled network.
"""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from harness import Case, Peers, parser, race, timed

import streetseg_jax
from streetseg_jax import cli, runtime
from streetseg_jax.data.media.images import resize_image
from streetseg_jax.data.sources import open_data
from streetseg_jax.loading import read_trusted
from streetseg_jax.methods import method_of
from streetseg_jax.progress import text_table
from streetseg_jax.storage.card import StoredModel


def write_peer_file(network: bytes, path: Path) -> None:
    """An ONNX network, followed by upsampling and the decision. Peers fix its size on loading."""
    from streetseg_jax.export.onnx_graph import FRAME, SCORES, UINT8, Builder, onnx

    graph, add = onnx.load_model_from_string(network).graph, Builder("peer/")
    add.nodes, add.constants = list(graph.node), list(graph.initializer)
    scores = add.resize(SCORES, add("Shape", FRAME, start=1, end=3))
    add("Cast", add("ArgMax", scores, axis=1, keepdims=0), to=UINT8, output="labels")
    whole = add.model([(FRAME, UINT8, ["n", "h", "w", 3])], [("labels", UINT8, ["n", "h", "w"])])
    path.write_bytes(whole.SerializeToString())


def report(cases: dict[str, Case], repeats: int, title: str) -> dict[str, float]:
    """Print the times, and return each case's share of labels equal to the first case's."""
    results = race(cases, repeats)
    reference = next(iter(results.values()))[1]
    equal = {name: float(np.mean(labels == reference)) for name, (_, labels) in results.items()}
    rows = [[name, f"{ms:.1f}"] for name, (ms, _) in results.items()]
    print(text_table([title, "median ms"], rows), end="\n\n", flush=True)
    return equal


def frames_of(data: str, size: Sequence[int], batch: int) -> np.ndarray:
    split = open_data(data).for_training().split("val")[:batch]
    return np.stack([resize_image(entry.load().image, size[1], size[0]) for entry in split])


def ours(path: str | None, frames: np.ndarray) -> Case:
    model = streetseg_jax.load(path, height=frames.shape[1], calibrated=False)
    model.predict(frames[0])
    print(f"Our engine for {path or 'bundled'}: {model.engine}")
    return timed(lambda: model.predict(frames if len(frames) > 1 else frames[0]))


def write_peer_files(name: str, model: StoredModel, frames: np.ndarray, folder: Path) -> list[str]:
    from streetseg_jax.export import onnx_graph, quantization

    graph = method_of(model.card.config).record_graph(model)
    ranges = quantization.measure_ranges(graph, frames)
    networks = {
        f"{name}, float": onnx_graph.float_network(graph)[0],
        f"{name}, int8": quantization.int8_network(graph, ranges),
    }
    for file, network in networks.items():
        write_peer_file(network.SerializeToString(), folder / f"{file}.onnx")
    return list(networks)


def batch_and_size(text: str) -> tuple[int, tuple[int, int]]:
    batch, _, size = text.rpartition(":")
    return int(batch or 1), cli.size(size)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--model", required=True, help="a run of the paper's SFN")
    arguments.add_argument("--data", default="generated", help="where the frames come from")
    arguments.add_argument(
        "--sizes", nargs="+", type=batch_and_size, default=[(1, (1024, 512))], help="as 8:480x360"
    )
    options = arguments.parse_args()
    paths = {"SFN": options.model, "bundled": None}
    models = {name: read_trusted(path, streetseg_jax.Options()) for name, path in paths.items()}
    with contextlib.closing(Peers(options.peers, models["SFN"].weights)) as peers:
        sample = frames_of(options.data, (480, 360), 4)
        files = [f for n, m in models.items() for f in write_peer_files(n, m, sample, peers.folder)]
        for batch, size in options.sizes:
            frames = frames_of(options.data, size, batch)
            cases = {f"{name}: ours": ours(path, frames) for name, path in paths.items()}
            precision = "bfloat16" if runtime.has_bfloat16() else "float32"
            cases[f"SFN, {precision}: PyTorch"] = peers.case("pytorch", frames, precision)
            for file in files:
                cases[f"{file}: ONNX Runtime"] = peers.case("onnx_runtime", frames, f"{file}.onnx")
                cases[f"{file}: OpenVINO"] = peers.case("openvino", frames, f"{file}.onnx")
            report(dict(sorted(cases.items())), options.repeats, f"{batch} x {size[0]}x{size[1]}")


if __name__ == "__main__":
    main()
