"""The settings that the kind of network and the amount of audio decide, unless the user has."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from hubbub.asr.models.trained import MlpLayers
from hubbub.asr.settings import Sequence as SequenceSettings
from hubbub.asr.settings import TrainSettings
from hubbub.base.config import load_settings, resolved
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath
from hubbub.formats.run_files import DEFAULTS

if TYPE_CHECKING:
    from hubbub.asr.models.network import Network

_TINY_HOURS, LITTLE_HOURS = 0.4, 2
ENCODER = "encoder"
"""The kind of network that goes on a pretrained encoder."""

# With little audio, a wide context lets the network learn the training sentences by heart.
_NARROW = -7, -5, -3, -2, -1, 0, 1, 2, 3, 5, 7
_WIDE = -15, -12, -9, -7, *range(-5, 6), 7, 9, 12, 15
_FEWEST_STEPS = 16  # an epoch


def read_settings(
    config: StrPath | Mapping[str, Any] | None,
    overrides: Sequence[str],
    flags: Mapping[str, Any] | None = None,
    kind: str | None = None,
) -> TrainSettings:
    """The user's settings over the defaults of their kind of network, or else of ``kind``."""
    usual = load_settings(TrainSettings, {"network.kind": kind} if kind else None)
    settings = load_settings(TrainSettings, config, overrides, flags, usual)
    if settings.encoder.name and not kind:
        return read_settings(config, overrides, flags, ENCODER)
    if (kind == ENCODER) != (settings.network.kind == ENCODER):
        cure = "leave that setting out" if kind else "name one with --encoder"
        raise HubbubError(f"network.kind is '{ENCODER}' just when there is an encoder: {cure}")
    if own := _class_of(settings):
        usual = load_settings(TrainSettings, own.defaults(), (), None, usual)
        settings = load_settings(TrainSettings, config, overrides, flags, usual)
    if settings.ce.lattice_free and not (own and own.topology.self_loop_pdfs):
        raise HubbubError("ce.lattice_free needs phones of one state: add --network tdnnf")
    acoustics = settings.acoustics
    if kind == ENCODER and (acoustics.used or acoustics.rooms or acoustics.noises):
        raise HubbubError(
            "an encoder hears copies in synthetic rooms and noise: leave out --rooms, --noises and "
            "the settings under 'acoustics'"
        )
    return settings


def _class_of(settings: TrainSettings) -> "type[Network] | None":
    """None for the MLP, so that a check needs no torch."""
    if settings.network.kind == MlpLayers.kind:
        return None
    from hubbub.asr.models.kinds import network_class

    return network_class(settings.network.kind)


def for_corpus(
    settings: TrainSettings,
    frames: int,
    hours: float,
    whole_word_phones: int = 0,
    edition: int = DEFAULTS,
) -> TrainSettings:
    """The settings with no null left, for so many input frames and hours of training audio."""
    patient = edition > 1 and not settings.ce.epochs
    if own := _class_of(settings):
        settings = resolved(settings, own.sizes(hours, frames, whole_word_phones))
    elif edition > 1:
        settings = resolved(settings, _of_an_mlp(hours, settings.sequence))
    little, plenty, network = hours < LITTLE_HOURS, max(hours, 1), settings.network
    width = network.width or (
        256 if hours < _TINY_HOURS else 384 if little else 512 if hours < 20 else 1024
    )
    defaults = {
        "inputs.context": _NARROW if little else _WIDE,
        "acoustics.room_chance": 0.3 if settings.acoustics.rooms else 0.0,
        "acoustics.noise_chance": 0.4 if settings.acoustics.noises else 0.0,
        "hmm.states": min(round(360 * hours**0.75) + 1 + 3 * whole_word_phones, 9000),
        "network.width": width,
        "network.last_width": width if little else max(width // 2, 8),
        "ce.epochs": round(min(max(19 * hours**-0.15 * plenty**-0.23, 4), 24)),
        "ce.minibatch": min(4096 if little else 8192, max(frames // _FEWEST_STEPS, 256)),
        "ce.weight_decay": 0.2,
        "ce.muon_blocks": 1,
        "ce.dropout": 0.1,
        "ce.distortions": 1,
        "ce.realignments": 3,
        "lattices.acoustic_scale": 0.1,
        "lattices.beam": 11,
        "lattices.lattice_beam": 6,
        "lattices.max_active": 1500,
        "ce.rate": 1e-2 * plenty**-0.3,  # more steps can each be smaller
        "sequence.passes": 6 if little else 4,
        "sequence.rate": 1.5e-4 * plenty**-0.5,
        "sequence.least_gradient": settings.sequence.threshold,
    }
    settings = resolved(settings, defaults)
    settings = resolved(settings, {"ce.patience": patient * max(settings.ce.epochs // 3, 4)})
    spelt_out: dict[str, Any] = {"network.last_width": settings.network.widths[-1]}
    if isinstance(context := settings.inputs.context, int):
        spelt_out["inputs.context"] = tuple(range(-context, context + 1))
    return load_settings(TrainSettings, spelt_out, defaults=settings)


def _of_an_mlp(hours: float, sequence: SequenceSettings) -> dict[str, Any]:
    """Where it differs from other networks, and from the first edition."""
    found: dict[str, Any] = {"ce.muon_blocks": 4}
    if not _TINY_HOURS <= hours < LITTLE_HOURS:  # the rest is measured only here
        return found
    found |= {
        "ce.epochs": round(max(7 * hours**-0.35, 8)),
        "ce.minibatch": 2048,
        "ce.distortions": 3,
        "ce.weight_decay": round(min(0.475 / hours, 1), 2),  # in place of dropout
        "ce.dropout": 0.0,
        "ce.realignments": 2,
    }
    if sequence.criterion != "mmi":
        passes = sequence.passes or 6
        found |= {
            "lattices.acoustic_scale": 0.07,
            "lattices.beam": 9,
            "lattices.lattice_beam": 4.5,
            "sequence.least_gradient": 8,
            # Fewer frames make fewer steps, so each is larger if there are passes to settle in.
            "sequence.rate": min(passes / 6, 1) * 6e-4 / max(hours, 1),
        }
    return found
