"""The benchmark's command line. It exits with 1 if Convolt failed or was wrong in any case."""

import argparse
import dataclasses
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's idle threads would compete with the engines

from . import catalog, cpu, gpu, latency, report, results, sweep, tiers
from .cases import Case
from .export import export
from .results import Table
from .workers import CORES

Options = argparse.Namespace
Output = Iterator[Table | str]

_GPU_TABLES = {
    "fp16": ("GPU", "gpu", "fp16", (1, 64)),
    "fp32": ("GPU", "gpu-fp32", "fp32", (1, 64)),
    "held-out": ("Held-out models", "held-out", "fp16", (1, 8)),
    "large": ("Transformers, U-Nets and large detectors", "large", "fp16", ()),
    "portable": ("Portable kernels", "gpu-fp32", "fp32", (1, 64)),
}


def _has_gpu() -> bool:
    devices = importlib.import_module("convolt").devices()
    return any(device.usable and device.name.startswith("cuda") for device in devices)


def _cases(names: list[str], batches: list[int], exporter: str = "torchscript") -> list[Case]:
    return [Case(model, batch, exporter) for batch in batches for model in catalog.select(names)]


def _export(options: Options) -> Output:
    """write the models' ONNX files to the cache, and print their paths"""
    cases = _cases(options.models or ["gpu"], options.batch or [1], options.exporter)
    export(cases)
    yield from (str(case.path) for case in cases if case.path.exists())


def _alone(options: Options) -> Output:
    """check and time Convolt alone"""
    suites = [
        gpu.Suite(
            f"{precision}, batch {batch}", _cases(options.models or ["gpu"], [batch]), precision
        )
        for precision in options.precision or ["fp32"]
        for batch in options.batch or [1]
    ]
    yield from gpu.time_models(suites, options.device, "none", options.profile, options.patience)


def _gpu(options: Options) -> Output:
    """time Convolt beside torch.compile and cuDNN"""
    suites = []
    for table in options.tables:
        name, group, precision, batches = _GPU_TABLES[table]
        names = options.models or [group]
        if not batches:
            cases = _cases(names, options.batch) if options.batch else catalog.usual_cases(names)
            suites.append(gpu.Suite(f"{name}, {precision}", cases, precision))
            continue
        for batch in options.batch or batches:
            title, cases = f"{name}, {precision}, batch {batch}", _cases(names, [batch])
            suites.append(gpu.Suite(title, cases, precision, portable=table == "portable"))
    peers = "none" if options.alone else "usual-layout" if options.one_layout else "all"
    yield from gpu.time_models(suites, options.device, peers, options.profile, options.patience)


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


def _latency(options: Options) -> Output:
    """time a GPU's start-up, and runs on arrays in host memory"""
    names = options.models or ["resnet50"]
    cases = _cases(names, options.batch or [1, 64])
    export(cases)
    for precision in options.precision or ["fp16"]:
        for case in _cases(names, [1]):
            yield latency.time_startup(case, options.device, precision, options.patience)
        yield latency.time_host_arrays(cases, options.device, precision, options.patience)


def _check(options: Options) -> Output:
    """check the results of models from both of PyTorch's exporters"""
    names, batches = options.models or ["cpu"], options.batch or [1]
    cases = _cases(names, batches)
    cases += [case for case in _cases(names, batches, "dynamo") if case.model.source != "file"]
    for precision in options.precision or ["fp32"]:
        yield gpu.check_models(cases, options.device, precision, options.patience)


def _cpu(options: Options) -> Output:
    """time Convolt beside ONNX Runtime, OpenVINO, MNN and ncnn"""
    peers = [peer for peer in options.peers if peer != "none"]
    for precision in options.precision or ["fp32"]:
        for batch in options.batch or [1]:
            cases = _cases(options.models or ["cpu"], [batch])
            for threads in options.threads or sorted({1, CORES}):
                settings = (cases, peers, precision, threads, options.rounds)
                if options.startup:
                    yield from cpu.time_startup(*settings, options.patience)
                else:
                    yield cpu.time_models(*settings, options.cpu_time, options.patience)


def _sweep(options: Options) -> Output:
    """time fresh shapes of every operator family, and other models, beside the peer"""
    on_cpu, patience = options.device == "cpu" or not _has_gpu(), options.patience
    drawn = sweep.draw(
        options.seed, options.networks, sweep.CPU_LIMITS if on_cpu else sweep.GPU_LIMITS
    )
    cases = [case for case in drawn if options.only in case.model.name]
    if not on_cpu:
        suite = gpu.Suite(f"GPU, fp16, seed {options.seed}", cases, "fp16")
        peers = "usual-layout" if options.one_layout else "all"
        for output in gpu.time_models([suite], options.device, peers, options.profile, patience):
            yield sweep.worst_first(output, cases) if isinstance(output, Table) else output
        return
    if options.cpu_time:  # the command counts wall time only
        cases = [dataclasses.replace(c, route="C") if c.route == "command" else c for c in cases]
    networks = [
        dataclasses.replace(case, route="Python") for case in cases if case.model.source == "timm"
    ]
    for threads in options.threads or [CORES]:
        settings = (["onnxruntime"], "fp32", threads, options.rounds)
        yield sweep.worst_first(
            cpu.time_models(cases, *settings, options.cpu_time, patience), cases
        )
        if networks:
            yield sweep.worst_first(cpu.time_startup(networks, *settings, patience)[0], networks)


def _report(options: Options) -> Output:
    """print saved results as Markdown, or draw them"""
    tables = [table for path in options.files for table in results.load(path)]
    tables = [table for table in tables if options.only in table.title]
    if options.chart:
        from . import chart

        chart.draw(tables, options.chart)
    yield from map(report.markdown, tables)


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
        _option("--precision", "such as fp16,fp32", type=_list_of(_one_of(*results.PRECISIONS))),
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
        _option("--only", "keep those whose title has this text", default=""),
        _option("--chart", "the SVG file to draw", type=Path),
        _option("--json", "the file to save results in", type=Path),
        _option("--patience", "seconds until an engine counts as hung", type=float, default=90),
        _flag("--profile", "print each layer's time too"),
        _flag("--one-layout", "run torch.compile only on NHWC in fp16 and NCHW in fp32"),
        _flag("--tune", "also tune ResNet-50, or the models named, at the first precision"),
        _flag("--alone", "leave out the peers"),
        _flag("--startup", "measure start-up time and peak memory instead"),
        _flag("--cpu-time", "count processor time, which other programs disturb less"),
    ]
)

_COMMANDS: dict[Callable[[Options], Output], str] = {
    _export: "models --batch --exporter",
    _alone: "models --batch --precision --device --profile --json --patience",
    _check: "models --batch --precision --device --json --patience",
    _gpu: "models --batch --tables --device --one-layout --alone --profile --json --patience",
    _tiers: "models --batch --precision --tiers --tune --device --profile --json --patience",
    _operators: "--device --only --alone --json --patience",
    _latency: "models --batch --precision --device --json --patience",
    _cpu: "models --batch --precision --threads --peers --rounds --startup --cpu-time --json"
    " --patience",
    _sweep: "--seed --networks --only --device --threads --rounds --cpu-time --one-layout --profile"
    " --json --patience",
    _report: "files --only --chart",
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
    if options.function != _cpu and "int8" in (getattr(options, "precision", None) or []):
        parser.error("only the cpu command times int8")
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
