"""The ``hubbub`` command. Each command imports what it needs, so that help comes at once."""

import io
import os
import signal
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

import hubbub
from hubbub.base.guard import guarded
from hubbub.base.progress import printable, show_progress
from hubbub.cli import asr, check, diar, gcn, kaldi, lm, options, score

app = options.command_group(
    "Train speech and graph models without waiting for the slowest machine."
)
app.add_typer(asr.app, name="asr")
app.add_typer(diar.app, name="diar")
app.add_typer(gcn.app, name="gcn")
app.add_typer(lm.app, name="lm")
app.add_typer(kaldi.lattice_app, name="lattice")
app.add_typer(score.app, name="score")
app.command()(check.check)
app.command("features", context_settings=kaldi.KALDIS_OPTIONS)(kaldi.compute_features)
app.command()(kaldi.global_transform)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"hubbub {hubbub.__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    show_progress()


@app.command()
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the corpus and the run.")] = Path(
        "hubbub-demo"
    ),
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Synthesise a small corpus, train on it, and transcribe unseen voices."""
    from hubbub.asr.demos import run

    summary = run.demo(out, workers=workers)
    options.show(summary, as_json, run.describe(summary))


@app.command()
def report(
    run: Annotated[Path, typer.Argument(help="The folder of any training run.")],
    out: Annotated[
        Path | None, typer.Option(metavar="HTML", help="Default: RUN/report.html.")
    ] = None,
) -> None:
    """Show a run's results, curves, errors and timeline on one page."""
    from hubbub.report import write_report

    print(write_report(run, out))


def main() -> None:
    # A polite kill unwinds as Ctrl-C does, which ends the workers and removes partial files.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    if isinstance(sys.stdout, io.TextIOWrapper):  # results are UTF-8 in any locale
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with guarded():
            app(prog_name="hubbub")
    except hubbub.HubbubError as error:
        _fail(str(error))
    except MemoryError:
        _fail("there is not enough memory: give smaller inputs, or fewer --workers")
    except RuntimeError as error:
        if not isinstance(error, getattr(sys.modules.get("torch"), "OutOfMemoryError", ())):
            raise
        _fail("the GPU's memory is full: use smaller minibatches, free the card, or --device cpu")
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        _fail(f"{place}{error.strerror or error}: check the path, its permissions and free space")


def _fail(message: str) -> NoReturn:
    print(f"error: {printable(message)}", file=sys.stderr)
    sys.exit(1)
