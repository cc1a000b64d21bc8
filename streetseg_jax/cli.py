"""The command line: arguments and error printing. Each command is imported only when it runs."""

import argparse
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from streetseg_jax import __version__, runtime
from streetseg_jax.errors import Interrupted, UserError, unknown

VERBS = {
    "train": "train a model, or resume a run (the default verb)",
    "predict": "label images, folders and videos",
    "prelabel": "write the frames most worth correcting, labelled, for a labelling tool",
    "adapt": "teach a fast model your own unlabelled footage",
    "evaluate": "score a model on labelled data and write a report",
    "score": "score label PNGs from any tool",
    "inspect": "show how a data set is read, and list its faults",
    "calibrate": "set a model's operating point for a target miss rate",
    "compare": "compare models on one split, with confidence intervals",
    "export": "write a model as one native or ONNX file",
    "sweep": "run the trials that a config declares, and rank them",
    "benchmark": "time a model on this machine",
}
_DATA = "a folder, `camvid`, `generated`, `tfds:NAME` or a function as `module:name`"
_TRUST = "run the outside code that a stored model names"
_MODEL = "`bundled` (the default), `accurate`, a run directory or an exported file"


class _Once(argparse.Action):
    """Stores a value. A repeated list is joined, and any other repetition is reported."""

    def __call__(self, parser: Any, space: Any, value: Any, flag: str | None = None) -> None:
        earlier, given = getattr(space, self.dest, None), vars(parser).setdefault("given", set())
        if self.dest in given and earlier != value:
            if self.dest == "data":
                parser.error(f"{flag} is given twice, and only train and sweep join data sets")
            if isinstance(value, list):
                value = [*(earlier or []), *value]
            else:
                _report_repeat(str(flag), earlier, value)
        given.add(self.dest)
        setattr(space, self.dest, value)


def _report_repeat(flag: str, earlier: object, later: object) -> None:
    print(f"{flag} is given twice. Using {later}, and not {earlier}.", file=sys.stderr)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def numbers(text: str) -> list[float]:
    return [float(name) for name in names(text)]


def size(text: str) -> tuple[int, int]:
    width, height = map(int, text.lower().split("x"))
    return width, height


def _add_model_options(parser: argparse.ArgumentParser, finds_rate: bool) -> None:
    group = parser.add_argument_group("model options (default: the model's own)")

    def add(flag: str, text: str, **more: Any) -> None:
        name = more.pop("dest", flag[2:].replace("-", "_"))
        group.add_argument(
            flag, help=text, dest=f"options.{name}", default=argparse.SUPPRESS, **more
        )

    add("--trust", _TRUST, action="store_true")
    add("--precision", "auto is the fastest here", choices=["auto", "float32", "bfloat16", "int8"])
    add("--engine", "auto is the fastest here", choices=["auto", "jax", "onnxruntime", "openvino"])
    if not finds_rate:
        add(
            "--miss-rate",
            "the share of people to miss, by its calibration",
            type=float,
            metavar="R",
        )
    add("--checkpoint", "latest, best or a step", metavar="WHICH")
    add("--height", "the network's working height", type=int, metavar="N")
    add("--flip", "average with the mirrored frame", action="store_true")
    add("--scales", "average over scales, such as 0.75,1,1.25", type=numbers, metavar="LIST")
    add("--window", "slide a square of this side over the frame", type=int, metavar="N")
    add("--rule", "Bayes or maximum likelihood", choices=["bayes", "ml"])
    add("--softening", "of the ml rule's prior; 1 is literal", type=float, metavar="A")
    add("--protect", "classes that must not be missed", type=names, metavar="LIST")
    add("--bias", "added to the protected classes' logits", type=float, metavar="B")
    add("--spread", "where a bias acts", choices=["focused", "near", "everywhere"])
    add("--uncalibrated", "ignore the model's calibration", action="store_false", dest="calibrated")
    add("--mrf-lambda", "superpixels: weight of the MRF's smoothness", type=float, metavar="X")
    add("--neighbours", "superpixels: images retrieved", type=int, metavar="K")
    add("--edge-weight", "superpixels: MRF edge weight", choices=["literal", "decreasing", "hard"])
    add("--retrieval", "superpixels: image features", choices=["deep", "handcrafted"])


def _add_host_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("several hosts").add_argument
    add("--distributed", action="store_true", help="find the other hosts from Slurm or the TPU VM")
    add("--coordinator", metavar="HOST:PORT", help="or: the address of process 0")
    add("--processes", type=int, metavar="N")
    add("--process-id", type=int, metavar="K")
    add("--local-devices", type=names, metavar="LIST", help="this process's GPUs, such as 0,1")


def _add_arguments(verb: str, parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    if verb in ("train", "sweep"):
        parser.epilog = (
            "Change any config value with --config.KEY=VALUE, as in --config.train.batch=8."
        )
        add("--config", default="sfn", help="sfn, scnn, fcn or a file; presets follow a colon")
        add(
            "--data",
            action="append",
            help=f"{_DATA}; repeat it to join sets (default: generated scenes)",
        )
        add("--teacher", metavar="MODEL", help="labels the photos that have boxes or nothing")
        add("--trust", action="store_true", help=_TRUST)
        add("--workdir", required=verb == "sweep", help="the run directory, or the sweep's folder")
        add("--minutes", type=float, help="fit the schedule into this much training time")
        add("--init", metavar="MODEL", help="fine-tune from this model, or from `bundled`")
    if verb in ("predict", "evaluate", "calibrate", "export", "benchmark"):
        add("--model", required=verb == "calibrate", help=_MODEL)
    if verb in ("evaluate", "score", "compare", "calibrate", "export"):
        add("--data", required=verb not in ("calibrate", "export"), help=_DATA)
    if verb in ("evaluate", "score", "compare"):
        add("--split", help="a split or `all` (default: test, else val; all if there are none)")
    if verb in ("predict", "evaluate", "score", "compare", "inspect"):
        add("--out", required=verb in ("predict", "compare"), metavar="DIR", help="where to write")
    if verb in ("prelabel", "adapt"):
        add("footage", nargs="+", metavar="FOOTAGE", help="videos, photos or folders")
    if verb in ("predict", "prelabel", "export"):
        add(
            "--overwrite",
            action="store_true",
            help="replace another model, or another input's outputs",
        )
    if verb in ("inspect", "benchmark"):
        add("--json", action="store_true", dest="as_json", help="print one JSON object")
    match verb:
        case "predict":
            add("inputs", nargs="+", metavar="INPUT", help="images, videos or folders")
            add("--probabilities", action="store_true", help="also write class probabilities")
            add("--objects", action="store_true", help="also write the protected objects as JSON")
            add("--label-ids", action="store_true", help="write Cityscapes' label ids")
            add("--labels", action="store_true", help="also write the labels of each video frame")
            add("--every", type=int, default=1, metavar="N", help="label every Nth video frame")
        case "prelabel":
            add("--model", default="accurate", help="default: accurate")
            add("--count", type=int, default=50, metavar="N", help="frames to pick (default: 50)")
            add("--format", default="masks", choices=["masks", "cvat", "labelme", "coco"])
            add("--every", type=int, metavar="N", help="look at about every Nth video frame")
            add("--out", required=True, metavar="DIR", help="where to write")
        case "adapt":
            add("--model", default="bundled", help="the model to start from (default: bundled)")
            add("--teacher", default="accurate", metavar="MODEL", help="default: accurate")
            add("--workdir", required=True, help="the run directory")
            add("--minutes", type=float, required=True, help="for all of it")
            add("--trust", action="store_true", help=_TRUST)
        case "score":
            add("--predictions", required=True, metavar="DIR", help="label PNGs, matched by stem")
        case "inspect":
            add("data", metavar="DATA", help=_DATA)
        case "calibrate":
            add("--split", help="frames that the model was not trained on (default: val)")
            add("--on-request", action="store_true", help="act only when --miss-rate is given")
            add("--miss-rate", type=float, default=0.05, help="the target (default: 0.05)")
            add("--plain", action="store_true", help="make no allowance for harder footage")
            add("--remove", action="store_true", help="remove the calibration")
        case "compare":
            add("models", nargs="+", metavar="MODEL", help="the first is the baseline")
        case "export":
            add("--out", required=True, metavar="FILE", help="*.onnx, or any other name for native")
            add("--int8", action="store_true", help="quantise; needs --data")
            add("--half", action="store_true", help="store a native file's weights as float16")
            add(
                "--size", type=size, metavar="WxH", help="ONNX for this frame size, as for TensorRT"
            )
            add("--allow-loss", action="store_true", help="write it even if it loses over a point")
        case "sweep":
            add("--sweep", required=True, dest="name", help="a name in the config's SWEEPS")
            add("--index", type=int, metavar="K", help="run only trial K, counted from 0")
            add("--dry-run", action="store_true", help="list the trials")
            add(
                "--devices",
                type=names,
                metavar="LIST",
                help="run one trial on each of these, as 0,1",
            )
        case "benchmark":
            add("--size", type=size, default=(1024, 512), metavar="WxH", help="default: 1024x512")
            add("--batch", type=int, default=8, help="for throughput (default: 8)")
            add("--repeats", type=int, default=20)
    if verb in ("predict", "prelabel", "evaluate", "calibrate", "compare", "export", "benchmark"):
        _add_model_options(parser, finds_rate=verb == "calibrate")
    if verb in ("train", "evaluate"):
        _add_host_options(parser)


def _take_overrides(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Separate `--config.a.b=value` and `--config.a.b value` from the other arguments."""
    rest, overrides, words = [], dict[str, str](), iter(arguments)
    for word in words:
        if word.startswith("--config."):
            key, equals, value = word.removeprefix("--config.").partition("=")
            value = value if equals else next(words, "")
            if overrides.get(key, value) != value:
                _report_repeat(f"--config.{key}", overrides[key], value)
            overrides[key] = value
        else:
            rest.append(word)
    return rest, overrides


def parse(arguments: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The verb, and the keyword arguments of its function."""
    words = list(arguments)
    if not words or (words[0].startswith("-") and words[0] not in ("-h", "--help", "--version")):
        words.insert(0, "train")
    if not words[0].startswith("-") and words[0] not in VERBS:
        raise unknown("verb", words[0], VERBS)
    parser = _Parser(prog="streetseg", description="Label every pixel of a street scene.")
    parser.add_argument("--version", action="version", version=__version__)
    verbs = parser.add_subparsers(dest="verb", metavar="VERB")
    for verb, text in VERBS.items():
        _add_arguments(
            verb, verbs.add_parser(verb, help=text, description=text, allow_abbrev=False)
        )
    if words[0] not in ("train", "sweep", "adapt"):
        values = vars(parser.parse_args(words))
    else:
        words, overrides = _take_overrides(words)
        values = vars(parser.parse_args(words)) | {"overrides": overrides}
    return values.pop("verb"), values


def _dispatch(verb: str, values: dict[str, Any]) -> None:
    options = {k.removeprefix("options."): values.pop(k) for k in list(values) if "." in k}
    if options:
        from streetseg_jax.inference.options import Options

        values["options"] = Options(**options)
    keys = "coordinator", "processes", "process_id", "local_devices"
    cluster = [values.pop(key, None) for key in keys]
    if values.pop("distributed", False) or any(value is not None for value in cluster):
        from streetseg_jax import hosts

        hosts.join(*cluster)
    getattr(importlib.import_module(f"streetseg_jax.commands.{verb}"), verb)(**values)


def main(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    try:
        _dispatch(*parse(arguments))
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141  # as if ended by SIGPIPE
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return stop.status
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0


def run() -> NoReturn:
    """The program's entry point."""
    runtime.keep_freed_memory()
    gc.set_threshold(20_000)  # imports make many objects and no garbage
    for stream in (sys.stdout, sys.stderr):  # a file name must not be able to break a message
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = main(sys.argv[1:])
    if status and {"--distributed", "--coordinator"} & {w.split("=")[0] for w in sys.argv}:
        sys.stdout.flush()
        os._exit(status)  # a clean exit would wait for the other hosts
    gc.freeze()  # the exit need not collect
    sys.exit(status)
