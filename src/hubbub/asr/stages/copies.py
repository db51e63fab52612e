"""Distorted copies of the training audio, and audio without speech, through a frozen encoder."""

from dataclasses import replace
from pathlib import Path

from hubbub.asr.data.examples import FeatureStore, extract
from hubbub.asr.models.front_ends import FrontEnd
from hubbub.asr.stages.context import StageContext, Stream
from hubbub.base.fingerprint import digest
from hubbub.features.distortion import without_speech
from hubbub.formats.corpora.utterance import Utterance
from hubbub.formats.store import store_writer

_SILENT_SHARE, _FEWEST_SILENCES, _MOST_SILENCES = 0.02, 12, 200


def with_copies(
    ctx: StageContext, utterances: list[Utterance], front_end: FrontEnd
) -> StageContext:
    """Run the stage. A run that is stopped within it keeps the copies that are whole."""
    settings, keys = ctx.settings, {example.key for example in ctx.train}
    folder, count = ctx.run.folder("distortion"), settings.encoder.copies
    copies = [folder / f"{number}.store" for number in range(1, count + 1)]
    silences = folder / "silences.store"

    def distort(_: Path) -> None:
        wanted, longest = [u for u in utterances if u.key in keys], settings.data.longest_seconds
        for number, path in enumerate(copies, 1):
            if not path.exists():
                seed, label = (settings.seed, Stream.COPIES, number), f"copy {number} of {count}"
                extract(ctx.team, wanted, front_end, longest, path, seed, label)
        rng = ctx.rng(Stream.COPIES)
        clips = min(max(round(_SILENT_SHARE * len(keys)), _FEWEST_SILENCES), _MOST_SILENCES)
        with store_writer(silences) as add:
            for number in range(clips):
                add(str(number), {"banks": front_end(without_speech(front_end.sample_rate, rng))})

    ctx.run.stage(
        "distortion",
        {"encoder.copies": count, "seed": settings.seed, "the training set": digest(sorted(keys))},
        distort,
    )
    plain = ctx.run.folder("features") / "banks.store"
    return replace(ctx, feats=FeatureStore(plain, copies, silences))
