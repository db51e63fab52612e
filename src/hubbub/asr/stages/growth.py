"""A small MLP goes on with far more audio. It gets the tree and the width that suit that."""

import math
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.trained import Layers, MlpLayers
from hubbub.asr.settings import TrainSettings
from hubbub.asr.stages.alignments import Alignments
from hubbub.asr.stages.context import StageContext, Stream
from hubbub.asr.stages.defaults import for_corpus
from hubbub.base.arrays import Array
from hubbub.base.config import load_settings, resolved
from hubbub.formats.store import store_writer
from hubbub.hmm.flat_start import retied
from hubbub.hmm.system import convert_alignment

_WORTH_GROWING = 1.2  # times the tied states, which is about 1.3 times the audio
_SIZES = "hmm.states", "network.width", "network.last_width"


def grown_settings(
    model: AcousticModel, settings: TrainSettings, frames: int, hours: float, naming: int
) -> TrainSettings | None:
    """None if the model is about large enough for this audio."""
    if not isinstance(model.network, MlpLayers):
        return None
    free = load_settings(TrainSettings, dict.fromkeys(_SIZES), defaults=settings)
    anew = for_corpus(free, frames, hours, naming)
    if anew.hmm.states < _WORTH_GROWING * model.system.pdfs:
        return None
    widths = map(max, anew.network.widths, settings.network.widths)
    sizes = dict(zip(_SIZES[1:], np.take(list(widths), [0, -1]).tolist(), strict=True))
    brief = {"ce.epochs": math.ceil(anew.ce.epochs / 2), "ce.realignments": 1, "sequence.passes": 2}
    return for_corpus(resolved(free, sizes | brief), frames, hours, naming)


def grown(ctx: StageContext, model: AcousticModel, old: Path, new: Path) -> AcousticModel:
    """The alignments at ``old`` are written to ``new`` in the new tree's states."""
    assert isinstance(model.network, MlpLayers)
    before, aligned = model.system, Alignments(old)
    train = [example for example in ctx.train if example in aligned]
    system = retied(before, ((ctx.feats(e), aligned(e)) for e in train), ctx.settings.hmm.states)
    shared = np.full((system.pdfs, before.pdfs), 1 / before.pdfs)
    with store_writer(new) as add:
        for example in filter(aligned.__contains__, ctx.train + ctx.held_out):
            old_tids = aligned(example)
            tids = convert_alignment(old_tids, before, system)
            add(example.key, {"tids": tids})
            np.add.at(shared, (system.transitions.pdf[tids], before.transitions.pdf[old_tids]), 1)
    system = system.with_counted_transitions(Alignments(new).tid_counts(train, system))
    priors = np.log(shared.sum(axis=1) / shared.sum()).astype(np.float32)
    mixtures = (shared / shared.sum(axis=1, keepdims=True)).astype(np.float32)
    *hidden, (weight, bias) = model.network.layers
    head = mixtures @ weight, mixtures @ (bias - model.log_priors) + priors
    layers = _widened([*hidden, head], ctx.settings.network.widths, ctx.rng(Stream.WEIGHTS))
    return replace(model, system=system, network=MlpLayers(layers), log_priors=priors)


def _widened(layers: Layers, widths: list[int], rng: np.random.Generator) -> Layers:
    """The same function: new units have random inputs, and the old ones do not hear them yet."""
    sizes, found = [layers[0][0].shape[1], *widths, len(layers[-1][1])], []
    for (weight, bias), (ins, outs) in zip(layers, pairwise(sizes), strict=True):
        wider: Array = rng.standard_normal((outs, ins), "f4") * weight.std()
        wider[: len(bias)] = np.pad(weight, ((0, 0), (0, ins - weight.shape[1])))
        found.append((wider, np.pad(bias, (0, outs - len(bias)))))
    return found
