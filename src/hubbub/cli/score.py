"""``hubbub score``."""

from pathlib import Path
from typing import Annotated

import typer

from hubbub.cli import options

app = options.command_group("Score results against references.")


@app.command()
def wer(
    reference: Annotated[Path, typer.Argument(help="'id words' lines, or a corpus.")],
    hypothesis: Annotated[Path, typer.Argument(help="'id words' lines.")],
    as_json: options.Json = False,
) -> None:
    """Word error rate, with counts by kind and a bootstrap interval."""
    from hubbub.scoring import word_errors

    errors = word_errors(reference, hypothesis)
    options.show(errors.to_dict(), as_json, str(errors))
