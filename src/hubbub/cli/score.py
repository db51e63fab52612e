"""``hubbub score``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hubbub.base.progress import printable
from hubbub.cli import options

app = options.command_group("Score results against references.")


@app.command()
def wer(
    reference: Annotated[Path, typer.Argument(help="'id words' lines, or a corpus.")],
    hypothesis: Annotated[Path, typer.Argument(help="'id words' lines.")],
    baseline: Annotated[
        Path | None, typer.Option(help="Another system's 'id words' lines, to show the gain over.")
    ] = None,
    cer: Annotated[bool, typer.Option("--cer", help="Count characters, without spaces.")] = False,
    speakers: Annotated[
        bool, typer.Option("--speakers", help="cpWER: a word must be of the right speaker too.")
    ] = False,
    tier: options.Tiers = None,
    transcripts: options.Transcripts = None,
    language: Annotated[
        str | None, typer.Option(metavar="CODE", help="For its capitals, as in tr and az.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Word error rate, with counts by kind and a bootstrap interval."""
    from hubbub.scoring import wer_gain, word_errors

    how: dict[str, Any] = {"tier": tier or (), "transcripts": transcripts, "language": language}
    errors = word_errors(reference, hypothesis, characters=cer, speakers=speakers, **how)
    result, text = errors.to_dict(), str(errors)
    if baseline:
        gain = wer_gain(reference, hypothesis, baseline, characters=cer, speakers=speakers, **how)
        result["gain"] = {
            "baseline_wer": gain.baseline_wer, "points": gain.points,
            "points_interval": gain.points_interval, "relative": gain.relative,
            "relative_interval": gain.relative_interval,
        }  # fmt: skip
        text += f"\n{gain}"
    options.show(result, as_json, text)


@app.command()
def alignment(
    reference: Annotated[Path, typer.Argument(help="A TextGrid, a folder of them, or a CTM file.")],
    hypothesis: Annotated[
        Path, typer.Argument(help="Any of those, such as the folder of 'align'.")
    ],
    tier: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="By default the words. Repeatable.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """How far the boundaries of words or phones lie from the reference's."""
    from hubbub.scoring import boundary_errors

    errors = boundary_errors(reference, hypothesis, tier=tier or ())
    options.show(errors.to_dict(), as_json, str(errors))


@app.command()
def der(
    reference: Annotated[Path, typer.Argument(help="An RTTM file, or a folder of them.")],
    hypothesis: Annotated[Path, typer.Argument(help="A system's RTTM file, or a folder.")],
    uem: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The recordings and regions to score.")
    ] = None,
    collar: Annotated[
        float, typer.Option(metavar="S", help="Seconds left out on each side of a true boundary.")
    ] = 0.0,
    skip_overlap: Annotated[
        bool, typer.Option("--skip-overlap", help="Leave out where several really speak.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Diarization error rate, its parts and the Jaccard error rate, by file and in total."""
    from hubbub.scoring import diarization_errors

    errors = diarization_errors(
        reference, hypothesis, uem=uem, collar=collar, skip_overlap=skip_overlap
    )
    options.show(errors.to_dict(), as_json, printable(str(errors)))
