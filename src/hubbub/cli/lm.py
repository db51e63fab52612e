"""``hubbub lm``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hubbub import lm
from hubbub.cli import options

app = options.command_group("Build and score n-gram language models.")


@app.command()
def build(
    texts: Annotated[list[Path], typer.Argument(help="Texts or ARPA models, maybe compressed.")],
    out: Annotated[Path, typer.Option(metavar="ARPA", help="The model. It may end in .gz or .xz.")],
    order: Annotated[int, typer.Option(metavar="N", help="The longest n-grams: 1 to 6.")] = 3,
    dev: Annotated[
        Path | None, typer.Option(metavar="TEXT", help="Chooses the texts' weights. Else equal.")
    ] = None,
    size: Annotated[
        int | None, typer.Option(metavar="NGRAMS", help="Prune the model to so many n-grams.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Estimate a modified Kneser-Ney model from texts, mixed and maybe pruned."""
    summary = lm.build(texts, out, order=order, dev=dev, size=size)
    text = f"{out} has {sum(summary['ngrams']):,} n-grams of {summary['words']:,} words"
    options.show(summary, as_json, text + (f"\ndev: {_told(summary['dev'])}" if dev else ""))


@app.command()
def score(
    model: Annotated[Path, typer.Argument(help="An ARPA model.")],
    text: Annotated[Path, typer.Argument(help="Sentences or running prose, without ids.")],
    as_json: options.Json = False,
) -> None:
    """A model's perplexity on a text, and the share of its words that the model lacks."""
    summary = lm.score(model, text)
    options.show(summary, as_json, _told(summary))


def _told(scores: dict[str, Any]) -> str:
    return "perplexity {perplexity:.1f}; {unknown:.1%} of {words:,} words are unknown".format(
        **scores
    )
