"""The command `compile`."""

from __future__ import annotations

import time
from pathlib import Path

import click

from tensormill.cli import options
from tensormill.cli.describing import signature_lines, signature_record
from tensormill.cli.failures import UsageError
from tensormill.cli.output import report
from tensormill.cli.request import ModelRequest, refuse_flags


@click.command("compile", short_help="Compile a model to a .mill file, or to a C library.")
@options.model
@options.output(
    "A .mill file, a library (.so, .dylib, .a, .o, .wasm), or a folder for plain C.",
    required=True,
    callback=None,  # plain C makes the folders that it needs
)
@click.option("--prefix", metavar="NAME", help="How a library's C names start: net, for libnet.so.")
@click.option("--cc", metavar="COMMAND", help="The C compiler that makes a library.")
@options.as_json
def compile_command(
    request: ModelRequest, output: Path, prefix: str | None, cc: str | None, as_json: bool
) -> None:
    """Compile a model, and save it as a .mill file, or as a library with its C header.

    MODEL is an .onnx, .pt2 or .mill file, hf:OWNER/REPO/PATH, or a language model's Hugging Face
    name or folder.
    """
    from tensormill.llm.opening import is_language_model

    is_library = output.suffix.lower() != ".mill"
    if not (is_library and _is_for_c(request)):
        options.require_folder(output)
    if not is_library:
        refuse_flags({"--prefix": prefix, "--cc": cc}, f"{output} is not a library")
    if is_language_model(request.name):
        if is_library:
            raise UsageError(f"a language model is saved as a .mill file, not as {output}")
        _save_language_model(request, output, as_json)
    elif is_library:
        _export_library(request, output, prefix, cc, as_json)
    else:
        _save_model(request, output, as_json)


def _is_for_c(request: ModelRequest) -> bool:
    from tensormill.target import Target

    return request.target is not None and Target(request.target).kind.name == "c"


def _save_model(request: ModelRequest, output: Path, as_json: bool) -> None:
    started = time.perf_counter()
    model = request.open(to_run=False)
    model.save(output)
    seconds = time.perf_counter() - started
    record = {"files": [output], "seconds": seconds, **signature_record(model)}
    report(as_json, record, [f"wrote {output} in {seconds:.1f} s", *signature_lines(model, "  ")])


def _export_library(
    request: ModelRequest, output: Path, prefix: str | None, cc: str | None, as_json: bool
) -> None:
    started = time.perf_counter()
    if not request.target or (output.suffix and not _is_for_c(request)):
        # This comes before the wait for the compiler.
        from tensormill.deploy.export import require_library_name

        require_library_name(output)
    model = request.open(to_run=False)
    exported = model.export_library(output, prefix=prefix, cc=cc)
    record = {**vars(exported), "seconds": time.perf_counter() - started, **signature_record(model)}
    report(as_json, record, [*str(exported).split("\n"), *signature_lines(model, "  ")])


def _save_language_model(request: ModelRequest, output: Path, as_json: bool) -> None:
    started = time.perf_counter()
    model = request.open_language_model()
    model.save(output)
    seconds, size = time.perf_counter() - started, output.stat().st_size / 1e6
    record = {"files": [output], "seconds": seconds, "context_length": model.context_length}
    lines = [
        f"wrote {output} in {seconds:.1f} s",
        f"  {size:,.0f} MB, with a context length of {model.context_length:,} tokens",
    ]
    report(as_json, record, lines)
