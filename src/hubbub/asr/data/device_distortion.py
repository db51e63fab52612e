"""What ``Distorter`` and the running mean do to one utterance, for a whole pool on a GPU.

The host draws what each utterance gets, and the device does all that is by band. Utterances that
are spared a distortion go through it too, and then keep what they had.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from hubbub.asr.data.distortion import Distorter
from hubbub.base.arrays import Array, offsets_of
from hubbub.features.augment import QUICK, drawn, drawn_noise, roughness
from hubbub.features.surroundings import MOST_INTERFERENCE, VOICE_DECIBELS
from hubbub.features.transform import PRIOR_FRAMES, WINDOW_FRAMES
from hubbub.training.compute import Compute

_WHITE_FRAMES = 2048


class _Utterances:
    """Laid end to end. ``owner`` and ``place`` have each frame's utterance and its place there."""

    def __init__(self, lengths: Array, compute: Compute, rng: np.random.Generator) -> None:
        self.count, self.rng, self._compute = len(lengths), rng, compute
        self._lengths, bounds = compute.tensor(lengths), offsets_of(lengths)
        self.owner = torch.repeat_interleave(self._lengths, output_size=int(bounds[-1]))
        self.first = self.each(bounds[:-1])
        self.place = torch.arange(len(self.owner), device=self.owner.device) - self.first

    def tensor(self, values: Array) -> Tensor:
        return self._compute.tensor(values.astype("f4") if values.dtype == "f8" else values)

    def each(self, values: Array) -> Tensor:
        """From a value for each utterance to one for each frame."""
        return self.tensor(values)[self.owner]

    def means(self, values: Tensor) -> Tensor:
        sums = values.new_zeros(self.count, values.shape[1]).index_add_(0, self.owner, values)
        return sums / self._lengths[:, None]

    def some(self, chance: float, changed: Tensor, plain: Tensor) -> Tensor:
        return changed.where(self.each(self.rng.random((self.count, 1)) < chance), plain)

    def draws(self, choices: int) -> Tensor:
        return self.each(self.rng.integers(choices, size=self.count))

    def stretch(self, clips: Tensor) -> Tensor:
        """For each utterance one of the clips, from anywhere on, round and round."""
        count, length, _ = clips.shape
        return clips[self.draws(count), (self.draws(length) + self.place) % length]


@dataclass(frozen=True)
class DeviceDistorter:
    distort: Distorter
    global_mean: Array | None
    """The transform's, if a running mean is to be taken off."""
    compute: Compute

    def __call__(
        self, utterances: Sequence[tuple[Array, Array]], rng: np.random.Generator
    ) -> tuple[Tensor, list[Array]]:
        """The features end to end, each made up to whole output frames, and the labels."""
        plain, labels = zip(*utterances, strict=True)
        settings, lengths = self.distort.settings, np.array([len(own) for own in plain])
        draws = [drawn(len(own), own.shape[1], settings, rng) for own in plain]
        sources, axes, shapes = zip(*draws, strict=True)
        pool = _Utterances(lengths, self.compute, rng)
        feats = pool.tensor(np.concatenate(plain))
        feats = feats[pool.tensor(np.concatenate(sources)) + pool.first]
        feats = _shaped(_warped(feats, np.array(axes), pool), shapes, pool)
        if settings.noise:
            feats = pool.some(settings.noise, _in_steady_noise(feats, pool), feats)
        if self.distort.surroundings:
            feats = self._in_surroundings(feats, pool)
        if self.global_mean is not None:
            feats = _without_running_mean(feats, pool.tensor(self.global_mean), pool)
        if (step := self.distort.subsampling) > 1:
            whole = _Utterances(-(-lengths // step) * step, self.compute, rng)
            place = whole.place.minimum(whole.each(lengths - 1))
            feats = feats[whole.each(offsets_of(lengths)[:-1]) + place]
        return feats, list(map(self.distort.moved, labels, sources))

    @cached_property
    def _sounds(self) -> dict[str, Tensor]:
        assert self.distort.surroundings
        arrays = self.distort.surroundings.to_arrays()
        return {name: self.compute.tensor(np.array(own)) for name, own in arrays.items()}

    def _in_surroundings(self, feats: Tensor, pool: _Utterances) -> Tensor:
        """As ``Surroundings`` does it."""
        assert self.distort.surroundings
        settings, sounds, energy = self.distort.surroundings.settings, self._sounds, feats.exp()
        dither, rooms = sounds["dither"][None], sounds["rooms"]

        def power(sound: Tensor) -> Tensor:
            return (pool.means(sound) * sounds["weights"]).sum(1, keepdim=True)

        def below(sound: Tensor, decibels: tuple[float, float]) -> Tensor:
            share = pool.tensor(10 ** (-pool.rng.uniform(*decibels, (pool.count, 1)) / 10))
            return sound * (level / power(sound) * share)[pool.owner]

        def grain() -> Tensor:
            return pool.stretch(dither) / dither[0, :200].mean(0)

        def together(one: Tensor, other: Tensor) -> Tensor:
            interference = (grain() - grain()).clamp_(-MOST_INTERFERENCE, MOST_INTERFERENCE)
            return one + other + interference * one.sqrt() * other.sqrt()

        def in_a_room(sound: Tensor) -> Tensor:
            room, echo = pool.draws(len(rooms)), torch.zeros_like(sound)
            for delay in range(1, rooms.shape[1]):
                shares = rooms[:, delay][room[delay:]] * (pool.place[delay:, None] >= delay)
                echo[delay:].addcmul_(sound[:-delay], shares)
            return together(sound * rooms[:, 0][room], echo * grain())

        level = power(energy)
        if settings.room_chance:
            energy = pool.some(settings.room_chance, below(in_a_room(energy), (0, 0)), energy)
        if settings.voice_chance:
            voices = torch.stack([pool.stretch(sounds["voices"]) for _ in range(3)]).sum(0)
            mixed = together(energy, below(in_a_room(voices), VOICE_DECIBELS))
            energy = pool.some(settings.voice_chance, mixed, energy)
        noise = below(pool.stretch(sounds["noises"]), settings.noise_decibels)
        energy = pool.some(settings.noise_chance, together(energy, noise), energy)
        telephone = sounds["telephones"][pool.draws(len(sounds["telephones"]))]
        energy = pool.some(settings.telephone_chance, energy * telephone, energy)
        return energy.hypot(pool.stretch(dither)).log_()


def _warped(feats: Tensor, axes: Array, pool: _Utterances) -> Tensor:
    below = np.minimum(axes.astype(np.int64), feats.shape[1] - 2)
    bands = pool.each(below)
    return feats.gather(1, bands).lerp_(feats.gather(1, bands + 1), pool.each(axes - below))


def _shaped(feats: Tensor, shapes: Sequence[Array], pool: _Utterances) -> Tensor:
    knots = pool.tensor(np.concatenate(shapes))
    before = pool.each(offsets_of(np.array(list(map(len, shapes))))[:-1]) + pool.place // QUICK
    return feats.add_(knots[before].lerp_(knots[before + 1], pool.place[:, None] % QUICK / QUICK))


def _in_steady_noise(feats: Tensor, pool: _Utterances) -> Tensor:
    energy, bins = feats.exp(), feats.shape[1]
    (tilt, share), means = (
        map(pool.tensor, drawn_noise(bins, pool.rng, pool.count)),
        pool.means(energy),
    )
    shape = means.sqrt() * tilt
    shape *= (means.mean(1) * share / shape.mean(1))[:, None]
    white = roughness(bins) * pool.rng.standard_normal((1, _WHITE_FRAMES, bins), np.float32)
    return energy.addcmul_(shape[pool.owner], pool.stretch(pool.tensor(white).exp())).log_()


def _without_running_mean(feats: Tensor, global_mean: Tensor, pool: _Utterances) -> Tensor:
    """A GPU is quick to sum along the last axis only."""
    sums = torch.nn.functional.pad(feats.T.double().cumsum(1), (1, 0))
    ends, seen = pool.first + pool.place + 1, (pool.place + 1).clamp(max=WINDOW_FRAMES)
    borrowed = (WINDOW_FRAMES - seen).clamp(max=PRIOR_FRAMES)
    total = sums[:, 1:] - sums[:, ends - seen] + borrowed * global_mean[:, None]
    return feats - (total / (seen + borrowed)).T.float()
