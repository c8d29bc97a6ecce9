"""The benchmark's command line. It exits with 1 if Convolt failed or was wrong in any case."""

import argparse
import importlib
import itertools
import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's idle threads would compete with the engines

from . import catalog, cpu, gpu, latency, page, report, results, sweep, tiers
from .cases import Case
from .export import export
from .results import Table
from .workers import CORES

Options = argparse.Namespace
Output = Iterator[Table | str]

# The subject, the group of models, the precision, and the batches unless each model has its own.
_GPU_TABLES = {
    "fp16": ("classifiers, fp16", "gpu", "fp16", (1, 64)),
    "fp32": ("classifiers, fp32", "gpu-fp32", "fp32", (1, 64)),
    "held-out": ("held-out models, fp16", "held-out", "fp16", (1, 8)),
    "large": ("transformers, U-Nets and detectors, fp16", "large", "fp16", ()),
    "held-out-large": ("held-out large models, fp16", "held-out-large", "fp16", ()),
    "own-int8": ("int8", "gpu-own-int8", "fp16", ()),
    "int8": ("int8 from ONNX Runtime's quantiser", "gpu-int8", "fp16", ()),
    "fp8": ("FP8", "gpu-fp8", "fp16", ()),
}


_CPU_SUBJECTS = {
    "cpu": "CNNs",
    "large-cpu": "transformers and a 3D U-Net",
    "int8": "classifiers and detectors",
    "deployed": "small detectors, OCR and tracking",
}


def _has_gpu() -> bool:
    devices = importlib.import_module("convolt").devices()
    return any(device.usable and device.name.startswith("cuda") for device in devices)


def _cases(names: list[str], batches: list[int], **settings: str) -> list[Case]:
    return [Case(model, batch, **settings) for batch in batches for model in catalog.select(names)]


def _cases_at(precision: str, names: list[str], batch: int) -> tuple[list[Case], str]:
    """int8 is a property of the file, and its other layers run in fp32."""
    if precision == "int8":
        return _cases(names, [batch], quantization="int8"), "fp32"
    return _cases(names, [batch]), precision


def _export(options: Options) -> Output:
    """write the models' ONNX files to the cache, and print their paths"""
    cases = _cases(options.models or ["gpu"], options.batch or [1], exporter=options.exporter)
    export(cases)
    yield from (str(case.path) for case in cases if case.path.exists())


def _alone(options: Options) -> Output:
    """check and time Convolt alone"""
    suites = [
        gpu.Suite(
            f"{precision}, batch {batch}",
            *_cases_at(precision, options.models or ["gpu"], batch),
            peers="none",
        )
        for precision in options.precision or ["fp32"]
        for batch in options.batch or [1]
    ]
    yield from gpu.time_models(suites, options.device, options.profile, options.patience)


def _pytorch_layouts(options: Options) -> str:
    return "usual layout" if options.one_layout else "both layouts"


def _gpu_suites(table: str, options: Options) -> Iterator[gpu.Suite]:
    subject, group, precision, batches = _GPU_TABLES[table]
    names = options.models or [group]
    quantization = table if table in catalog.QUANTIZED_BATCHES else ""
    peers = "none" if options.alone else "floats" if quantization else _pytorch_layouts(options)
    if not (options.batch or batches):
        cases = catalog.usual_cases(names, quantization)
        yield gpu.Suite(f"GPU, {subject}", cases, precision, peers)
    for batch in options.batch or batches:
        cases = _cases(names, [batch], quantization=quantization)
        title = f"GPU, {subject}, batch {batch}"
        yield gpu.Suite(title, cases, precision, peers)


def _gpu(options: Options) -> Output:
    """time Convolt beside torch.compile and cuDNN, and quantised models beside float ones"""
    suites = [suite for table in options.tables for suite in _gpu_suites(table, options)]
    if options.export_only:
        export(*gpu.files_for(suites))
        return
    settings = (options.device, options.profile, options.patience, options.limit)
    yield from gpu.time_models(suites, *settings)


def _tiers(options: Options) -> Output:
    """time Convolt with each tier of GPU kernels forced, beside the targets for their ratios"""
    batches, precisions = options.batch or [1, 64], options.precision or ["fp16", "fp32"]
    if forced := [tier for tier in options.tiers if tier != "none"]:
        cases = _cases(options.models or ["tiers"], batches)
        settings = (options.device, options.profile, options.patience)
        yield from tiers.time_tiers(cases, precisions, forced, *settings)
    for case in _cases(options.models or ["resnet50"], batches) if options.tune else []:
        yield from tiers.time_tuning(case, options.device, precisions[0], options.patience)


def _operators(options: Options) -> Output:
    """time single operators on the GPU beside PyTorch"""
    yield gpu.time_operators(options.device, options.only, not options.alone, options.patience)


def _startup(options: Options) -> Output:
    """time the command on a GPU, from its start to its first result"""
    names = options.models or ["resnet50", "large"]
    cases = _cases(names, options.batch) if options.batch else catalog.usual_cases(names)
    for precision in options.precision or ["fp16"]:
        yield latency.time_startup(cases, options.device, precision, options.patience)


def _latency(options: Options) -> Output:
    """time a GPU's runs on arrays in host memory"""
    cases = _cases(options.models or ["resnet50"], options.batch or [1, 64])
    for precision in options.precision or ["fp16"]:
        yield latency.time_host_arrays(cases, options.device, precision, options.patience)


def _check(options: Options) -> Output:
    """check the results of models from both of PyTorch's exporters"""
    names, batches = options.models or ["cpu"], options.batch or [1]
    cases = _cases(names, batches)
    cases += [
        case for case in _cases(names, batches, exporter="dynamo") if case.model.source != "file"
    ]
    for precision in options.precision or ["fp32"]:
        yield gpu.check_models(cases, options.device, precision, options.patience)


def _cpu(options: Options) -> Output:
    """time Convolt beside ONNX Runtime, OpenVINO, MNN and ncnn"""
    peers = [peer for peer in options.peers if peer != "none"]
    names = options.models or ["cpu"]
    for chosen, batch in itertools.product(options.precision or ["fp32"], options.batch or [1]):
        cases, precision = _cases_at(chosen, names, batch)
        subject = f"{' and '.join(_CPU_SUBJECTS.get(n, n) for n in names)}, {chosen}, batch {batch}"
        for threads in options.threads or sorted({1, CORES}):
            method = cpu.Method(peers, precision, threads, options.rounds, options.patience)
            if options.startup:
                yield from cpu.time_startup(subject, cases, method)
            else:
                yield cpu.time_models(subject, cases, method, options.cpu_time)


def _sweep_gpu(options: Options, cases: list[Case], lone: list[Case]) -> Output:
    """A lone operator's peers move as many bytes as Convolt only in fp32."""
    peers = _pytorch_layouts(options)
    suites = [gpu.Suite("GPU, sweep, fp16", cases, "fp16", peers)] * bool(cases)
    suites += [gpu.Suite("GPU, sweep of lone operators, fp32", lone, "fp32", peers)] * bool(lone)
    settings = (options.device, options.profile, options.patience, options.limit)
    drawn = {suite.title: suite.cases for suite in suites}
    for output in gpu.time_models(suites, *settings):
        if isinstance(output, Table):
            sweep.worst_first(output, drawn[output.title], options.seed)
        yield output


def _sweep_cpu(options: Options, cases: list[Case], lone: list[Case]) -> Output:
    for threads in options.threads or [CORES]:
        method = cpu.Method(["onnxruntime"], "fp32", threads, options.rounds, options.patience)
        for subject, drawn in {"sweep": cases, "sweep of lone operators": lone}.items():
            if drawn:
                table = cpu.time_models(subject, drawn, method, options.cpu_time)
                yield sweep.worst_first(table, drawn, options.seed)
        if networks := [replace(c, route="Python") for c in cases if c.model.source == "timm"]:
            table = cpu.time_startup("sweep", networks, method)[0]
            yield sweep.worst_first(table, networks, options.seed)


def _sweep(options: Options) -> Output:
    """time fresh shapes of every operator family, int8 files and other models, beside the peer"""
    on_cpu = options.device == "cpu" or not _has_gpu()
    limits = sweep.CPU_LIMITS if on_cpu else sweep.GPU_LIMITS
    cases = sweep.draw(options.seed, options.networks, limits)
    if options.cpu_time:  # the command counts wall time only
        cases = [replace(case, route="C") if case.route == "command" else case for case in cases]
    # A call is much of a lone operator's time, so Convolt is called as its peer is.
    lone = sweep.draw_lone(options.seed, ("Python", "io_binding") if on_cpu else ("C",))
    chosen = (
        [case for case in drawn if re.search(options.only, case.path.stem)]
        for drawn in (cases, lone)
    )
    yield from (_sweep_cpu if on_cpu else _sweep_gpu)(options, *chosen)


def _report(options: Options) -> Output:
    """print saved results as Markdown"""
    tables = [table for path in options.files for table in results.load(path)]
    yield from (report.markdown(table) for table in tables if re.search(options.only, table.title))


def _page(options: Options) -> Output:
    """write saved results into docs/performance.md, and renew the README's summary and chart"""
    tables = [table for path in options.files for table in results.load(path)]
    yield from page.update(tables, options.anyway)


def _list_of(kind: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    return lambda text: [kind(word) for word in text.split(",")]


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(word: str) -> str:
        if word not in choices:
            raise argparse.ArgumentTypeError(f"'{word}' is not one of {', '.join(choices)}")
        return word

    return parse


def _option(name: str, text: str, **settings: Any) -> tuple[str, dict[str, Any]]:
    return name, {"help": text, **settings}


def _flag(name: str, text: str) -> tuple[str, dict[str, Any]]:
    return _option(name, text, action="store_true")


_OPTIONS = dict(
    [
        _option("models", f"models, or the groups {', '.join(catalog.GROUPS)}", nargs="*"),
        _option("files", "results saved by --json", nargs="+", type=Path),
        _option("--batch", "batch sizes, such as 1,64", type=_list_of(int)),
        _option(
            "--precision", "such as fp16,fp32", type=_list_of(_one_of(*results.PRECISIONS, "int8"))
        ),
        _option("--device", "the device that Convolt runs on", default="auto"),
        _option(
            "--exporter", "PyTorch's", choices=["torchscript", "dynamo"], default="torchscript"
        ),
        _option(
            "--tables",
            f"of {','.join(_GPU_TABLES)}",
            type=_list_of(_one_of(*_GPU_TABLES)),
            default="fp16",
        ),
        _option(
            "--peers",
            "or none",
            type=_list_of(_one_of(*cpu.PEERS, "none")),
            default=list(cpu.PEERS),
        ),
        _option(
            "--tiers",
            f"of {','.join(tiers.TIERS)}, or none",
            type=_list_of(_one_of(*tiers.TIERS, "none")),
            default=tiers.TIERS,
        ),
        _option("--threads", "thread counts, such as 1,2", type=_list_of(int)),
        _option("--rounds", "turns that each engine gets", type=int, default=3),
        _option("--seed", "decides the cases", type=int, default=0),
        _option("--networks", "how many whole models to draw", type=int, default=6),
        _option("--only", "keep those whose name matches this regular expression", default=""),
        _option(
            "--limit", "seconds after which PyTorch starts no case", type=float, default=math.inf
        ),
        _option("--json", "the file to save results in", type=Path),
        _option("--patience", "seconds until an engine counts as hung", type=float, default=90),
        _flag("--profile", "print each layer's time too"),
        _flag("--one-layout", "run torch.compile only on NHWC in fp16 and NCHW in fp32"),
        _flag("--tune", "also tune ResNet-50, or the models named, at the first precision"),
        _flag("--anyway", "write tables in which some cases failed"),
        _flag("--export-only", "only write the files, which needs no GPU"),
        _flag("--alone", "leave out the peers"),
        _flag("--startup", "measure start-up time and peak memory instead"),
        _flag("--cpu-time", "count processor time, which other programs disturb less"),
    ]
)

_COMMANDS: dict[Callable[[Options], Output], str] = {
    _export: "models --batch --exporter",
    _alone: "models --batch --precision --device --profile --json --patience",
    _check: "models --batch --precision --device --json --patience",
    _gpu: "models --batch --tables --device --one-layout --alone --profile --json --patience"
    " --limit --export-only",
    _tiers: "models --batch --precision --tiers --tune --device --profile --json --patience",
    _operators: "--device --only --alone --json --patience",
    _startup: "models --batch --precision --device --json --patience",
    _latency: "models --batch --precision --device --json --patience",
    _cpu: "models --batch --precision --threads --peers --rounds --startup --cpu-time --json"
    " --patience",
    _sweep: "--seed --networks --only --device --threads --rounds --cpu-time --one-layout --profile"
    " --json --patience --limit",
    _report: "files --only",
    _page: "files --anyway",
}


def _parse(arguments: list[str]) -> Options:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    commands = parser.add_subparsers(required=True)
    for function, names in _COMMANDS.items():
        command = commands.add_parser(function.__name__.lstrip("_"), help=function.__doc__)
        command.set_defaults(function=function, json=None)
        for name in names.split():
            command.add_argument(name, **_OPTIONS[name])
    options = parser.parse_args(arguments)
    if options.function not in (_cpu, _alone) and "int8" in (
        getattr(options, "precision", None) or []
    ):
        parser.error("only the commands cpu and alone take the precision int8")
    return options


def _default_commands() -> list[list[str]]:
    if _has_gpu():
        return [["alone", "resnet50", "--precision=fp16", "--profile"], ["gpu"]]
    return [["alone", "resnet50", "--profile"], ["cpu"]]


def _run(options: Options) -> bool:
    tables = []
    for output in options.function(options):
        if isinstance(output, Table):
            tables.append(output)
            if options.json:
                results.save(tables, options.json)
        print(report.markdown(output) if isinstance(output, Table) else output, flush=True)
    return not any(row.own.failure for table in tables for row in table.rows)


def main(arguments: list[str]) -> int:
    commands = [arguments] if arguments else _default_commands()
    passed = [_run(_parse(command)) for command in commands]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
