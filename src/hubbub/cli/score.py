"""``hubbub score``."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from hubbub.cli import options

app = options.command_group("Score results against references.")


@app.command()
def wer(
    reference: Annotated[Path, typer.Argument(help="'id words' lines, or a corpus.")],
    hypothesis: Annotated[Path, typer.Argument(help="'id words' lines.")],
    baseline: Annotated[
        Path | None, typer.Option(help="Another system's 'id words' lines, to show the gain over.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Word error rate, with counts by kind and a bootstrap interval."""
    from hubbub.scoring import wer_gain, word_errors

    errors = word_errors(reference, hypothesis)
    result, text = errors.to_dict(), str(errors)
    if baseline:
        gain = wer_gain(reference, hypothesis, baseline)
        result, text = result | {"gain": asdict(gain)}, f"{text}\n{gain}"
    options.show(result, as_json, text)
