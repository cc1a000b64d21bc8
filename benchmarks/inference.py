"""Frames to labels with the paper's SFN: ours beside PyTorch, ONNX Runtime and OpenVINO.

The bundled model, which is another network, runs in the same race.
"""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from harness import Case, Peers, parser, plain_flax, race, timed

import streetseg_jax
from streetseg_jax import cli, runtime
from streetseg_jax.data.media.images import resize_image
from streetseg_jax.data.sources import open_data
from streetseg_jax.kernels.pooling import resize
from streetseg_jax.methods import method_of
from streetseg_jax.methods.networks import make_network
from streetseg_jax.models.variables import nested
from streetseg_jax.progress import text_table
from streetseg_jax.storage.card import StoredModel
from streetseg_jax.storage.models import read_model


def write_peer_file(network: bytes, path: Path) -> None:
    """An ONNX network, followed by upsampling and the decision. Peers fix its size on loading."""
    from streetseg_jax.export.onnx_graph import FRAME, SCORES, UINT8, Builder, onnx

    graph, add = onnx.load_model_from_string(network).graph, Builder("peer/")
    add.nodes, add.constants = list(graph.node), list(graph.initializer)
    scores = add.resize(SCORES, add("Shape", FRAME, start=1, end=3))
    add("Cast", add("ArgMax", scores, axis=1, keepdims=0), to=UINT8, output="labels")
    whole = add.model([(FRAME, UINT8, ["n", "h", "w", 3])], [("labels", UINT8, ["n", "h", "w"])])
    path.write_bytes(whole.SerializeToString())


def flax_case(model: StoredModel, frames: np.ndarray) -> Case:
    network = make_network(model.card.config.model, model.card.labels)
    weights = jax.device_put(nested(model.weights))

    def labels(weights: dict, frames: jax.Array) -> jax.Array:
        return resize(network.apply(weights, frames.astype(np.float32)), frames.shape[1:3]).argmax(
            -1
        )

    with plain_flax():
        compiled = jax.jit(labels).lower(weights, frames).compile()
    return timed(lambda: np.asarray(compiled(weights, frames)))


def report(cases: dict[str, Case], repeats: int, title: str) -> dict[str, float]:
    """Print the times, and return each case's share of labels equal to the first case's."""
    results = race(cases, repeats)
    reference = next(iter(results.values()))[1]
    equal = {n: float(np.mean(r == reference)) for n, (_, r) in results.items() if r.ndim == 3}
    rows = [
        [n, f"{ms:.1f}", f"{equal[n]:.3%}" if n in equal else ""] for n, (ms, _) in results.items()
    ]
    print(text_table([title, "median ms", "labels equal"], rows), end="\n\n", flush=True)
    return equal


def frames_of(data: str, size: Sequence[int], batch: int) -> np.ndarray:
    split = open_data(data).for_training().split("val")[:batch]
    return np.stack([resize_image(entry.load().image, size[1], size[0]) for entry in split])


def ours(path: str | None, frames: np.ndarray) -> Case:
    model = streetseg_jax.load(path, height=frames.shape[1], calibrated=False)
    return timed(lambda: model.predict(frames))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--model", required=True, help="a run of the paper's SFN")
    arguments.add_argument("--int8", help="its int8 ONNX export")
    arguments.add_argument("--data", default="generated", help="where the frames come from")
    arguments.add_argument("--sizes", nargs="+", type=cli.size, default=[(1024, 512)])
    arguments.add_argument("--batch", type=int, default=1)
    arguments.add_argument(
        "--network-only", action="store_true", help="also time peers' networks alone"
    )
    options = arguments.parse_args()
    runtime.keep_freed_memory()
    from streetseg_jax.export.onnx_graph import float_network

    model = read_model(options.model)
    networks = {
        "float32": float_network(method_of(model.card.config).record_graph(model))[
            0
        ].SerializeToString()
    }
    networks |= {"int8": read_model(options.int8).onnx} if options.int8 else {}
    with contextlib.closing(Peers(options.peers, model.weights)) as peers:
        for kind, network in networks.items():
            write_peer_file(network, peers.folder / f"{kind}.onnx")
            (peers.folder / f"{kind}, network only.onnx").write_bytes(network)
        for size in options.sizes:
            frames = frames_of(options.data, size, options.batch)
            cases = {
                "plain Flax": flax_case(model, frames),
                "PyTorch": peers.case("pytorch", frames),
            }
            for kind in networks:
                for form in (kind, f"{kind}, network only")[: 1 + options.network_only]:
                    cases[f"ONNX Runtime {form}"] = peers.case(
                        "onnx_runtime", frames, f"{form}.onnx"
                    )
                    cases[f"OpenVINO {form}"] = peers.case("openvino", frames, f"{form}.onnx")
                cases[f"ours {kind}"] = ours(
                    options.int8 if kind == "int8" else options.model, frames
                )
            cases["ours, the bundled model"] = ours(None, frames)
            report(cases, options.repeats, f"{options.batch} x {size[0]}x{size[1]}")


if __name__ == "__main__":
    main()
