"""``hubbub check``."""

from pathlib import Path
from typing import Annotated

import typer

from hubbub import asr
from hubbub.base.errors import HubbubError
from hubbub.base.progress import printable
from hubbub.cli import options

_MOST_SUSPECTS = 20


def check(
    corpus: Annotated[
        list[Path], typer.Argument(help="Folders of audio and transcripts, or manifests.")
    ],
    dev: options.Dev = None,
    lexicon: options.Lexicon = None,
    language: options.Language = None,
    digraphs: options.Digraphs = "",
    rules: options.Rules = None,
    tier: options.Tiers = None,
    transcripts: options.Transcripts = None,
    speaker_pattern: options.SpeakerPattern = None,
    lm: options.Lm = None,
    encoder: options.Encoder = None,
    model: Annotated[
        Path | None,
        typer.Option("--model", metavar="MODEL", help="Rank the transcripts by how ill they fit."),
    ] = None,
    config: options.Config = None,
    overrides: options.Overrides = None,
    workers: options.Workers = None,
    allow_pipes: options.AllowPipes = False,
    as_json: options.Json = False,
) -> None:
    """List every problem of a speech corpus, and estimate what training will take."""
    from hubbub.asr.data.dev import DevNovelty
    from hubbub.asr.stages.checks import Estimate

    with options.pipes(allow_pipes):
        found = asr.check(
            corpus, dev=dev, lexicon=lexicon, language=language, digraphs=digraphs,
            tier=tier or (), lm=lm, encoder=encoder, config=config, overrides=overrides or (),
            workers=workers, rules=rules, transcripts=transcripts, speaker_pattern=speaker_pattern,
            model=model,
        )  # fmt: skip
    kinds = {"errors": "error", "unusable": "unusable", "remarks": "note"}
    lines = [f"{label}: {each}" for kind, label in kinds.items() for each in found[kind]]
    lines += [f"note: {DevNovelty(**found['dev_novelty'])}"] if found["dev_novelty"] else []
    if phones := found["phones"]:
        counted = ", ".join(f"{phone} {count}" for phone, count in phones.items())
        lines.append(f"{len(phones)} phones, with their counts: {counted}")
    lines += [
        "doubt {doubt:.2f}: {where}, {start:g} to {end:g} s: {text:.200}".format(**suspect)
        for suspect in found["suspects"][:_MOST_SUSPECTS]
    ]
    named = found["speakers"] < found["utterances"]  # else each stands for its own speaker
    whose = f" of {found['speakers']} speakers" if named else ""
    usable = f"{found['utterances']} usable utterances{whose}, {found['hours']:.2f} hours"
    lines.append(f"{usable}: {Estimate(**found['estimate'])}" if found["estimate"] else usable)
    options.show(found, as_json, printable("\n".join(lines)))
    if found["errors"] or found["unusable"]:
        raise HubbubError(
            f"{len(found['errors'])} errors stop training, and it would skip "
            f"{len(found['unusable'])} utterances: mend those listed"
        )
