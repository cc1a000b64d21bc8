"""The size and speed of every row of the SFN paper's Table 1, with fresh weights."""

import functools

from harness import parser, race, timed

from streetseg_jax import cli, runtime
from streetseg_jax.config import load_config
from streetseg_jax.data.generated import generate_scene
from streetseg_jax.data.known import CAMVID
from streetseg_jax.loading import make_predictor
from streetseg_jax.methods import method_of
from streetseg_jax.progress import text_table
from streetseg_jax.storage.card import Card, Plan, Source, Start, StoredModel

PRESETS = "swiftnet erf_pspnet erf_123 erf_248 late_merge early_merge resnet34 mobilenet"


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--size", type=cli.size, default=(1024, 512))
    options = arguments.parse_args()
    runtime.keep_freed_memory()
    (width, height), cases, sizes = options.size, {}, {}
    frame = generate_scene(0, height, width).image
    for preset in PRESETS.split():
        config = load_config(f"sfn:{preset}").settings
        plan = Plan(height, 0, 0, 0)
        weights = method_of(config).initial_weights(CAMVID, plan)
        card = Card(config, CAMVID, plan, Source("", ""), [], Start())
        cases[preset] = timed(
            functools.partial(make_predictor(StoredModel(card, weights, {})).predict, frame)
        )
        sizes[preset] = sum(a.size for name, a in weights.items() if name.startswith("params/"))
    rows = [
        [name, f"{sizes[name] / 1e6:.1f}", f"{ms:.0f}", f"{1000 / ms:.1f}"]
        for name, (ms, _) in race(cases, options.repeats).items()
    ]
    print(runtime.describe_devices())
    print(text_table(["preset", "million parameters", "ms", "frames a second"], rows))


if __name__ == "__main__":
    main()
