"""The acoustic model: front end, network, HMMs and priors."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from hubbub.asr.models.front_ends import Fbank, FrontEnd, Pieces
from hubbub.asr.models.tdnnf_layers import TdnnfLayers
from hubbub.asr.models.trained import MlpLayers, TrainedNetwork
from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.files import damaged, stamp
from hubbub.features.transform import InputTransform
from hubbub.formats.store import Record, load_arrays, part, prefixed, save_arrays
from hubbub.formats.timed import Word
from hubbub.hmm.phones import SILENCE
from hubbub.hmm.system import HmmSystem
from hubbub.hmm.topology import THREE_STATE, Topology

_KIND, _VERSION = "hubbub-acoustic-model", 2


@dataclass(frozen=True)
class AcousticModel:
    """*Input frames* are the front end's. *Output frames* are the network's, each with a tid."""

    front_end: FrontEnd
    transform: InputTransform
    system: HmmSystem
    network: TrainedNetwork
    log_priors: Array
    usual_frames: int = 1500
    """Few training utterances had more input frames. Long audio is cut into such pieces."""

    def scores(self, feats: Array) -> Array:
        """Log-likelihoods (output frames, pdfs), up to a constant for each frame."""
        return self.network.scores(self.transform.cmvn(feats), self.transform, self.log_priors)

    @property
    def usual_weight(self) -> float:
        """The language model's weight before tuning."""
        return 1 / self.system.topology.acoustic_scale

    def output_frames(self, input_frames: int) -> int:
        return -(-input_frames // self.network.subsampling)

    def on(self, device: str) -> Self:
        return replace(self, front_end=self.front_end.on(device), network=self.network.on(device))

    def scored(self, samples: Array) -> Pieces:
        """The scores of audio of any length, cut in its pauses."""
        feats = self.front_end.in_pieces(samples, self.usual_frames, self.network.subsampling)
        return Pieces(feats.spans, map(self.scores, feats.arrays), samples)

    def scored_feats(self, feats: Array) -> Pieces:
        spans = self.front_end.pieces(feats, self.usual_frames, self.network.subsampling)
        return Pieces(spans, (self.scores(feats[span]) for span in spans))

    def seconds(self, output_frames: Array, piece: slice) -> Array:
        """The times of output frames that are counted from the start of a piece of input frames."""
        frames = np.minimum(piece.start + output_frames * self.network.subsampling, piece.stop)
        return frames * self.front_end.shift / self.front_end.sample_rate

    def timed_phones(self, tids: Array, piece: slice) -> list[Word]:
        """The phones of an alignment, without its pauses."""
        system, names = self.system, self.system.phones
        times = self.seconds(frames := system.phone_spans(tids), piece).tolist()
        return [
            Word(names.bases[names.base[phone]], *span)
            for phone, span in zip(system.transitions.phone[tids[frames[:, 0]]], times, strict=True)
            if phone != SILENCE
        ]

    def save(self, path: Path) -> None:
        """An MLP that the first release could have made keeps its format, version 1."""
        front_end, network, topology = self.front_end, self.network, self.system.topology
        if isinstance(network, MlpLayers) and (front_end.kind, topology) == (
            Fbank.kind,
            THREE_STATE,
        ):
            header = stamp(_KIND, 1) | front_end.config | {"layers": len(network.layers)}
        else:
            header = stamp(_KIND, _VERSION) | {
                "front_end": {"kind": front_end.kind, "config": front_end.config},
                "network": {"kind": network.kind, "config": network.config},
                "topology": topology.to_json(),
            }
        arrays = self.transform.to_arrays() | self.system.to_arrays() | network.arrays()
        arrays |= prefixed("front_end.", front_end.weights)
        header["usual_frames"] = self.usual_frames
        save_arrays(path, arrays | {"log_priors": self.log_priors}, header)

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays, header = load_arrays(path, _KIND, _VERSION)
        try:
            if header["version"] == 1:
                front_end: FrontEnd = Fbank(header["sample_rate"], header["bins"])
                network: TrainedNetwork = MlpLayers.from_arrays(arrays, header["layers"])
                topology = THREE_STATE
            else:
                front_end = _front_end(path, arrays, **header["front_end"])
                network = _network(path, arrays, **header["network"])
                topology = Topology.from_json(header["topology"])
            transform = InputTransform.from_arrays(arrays)
            system = HmmSystem.from_arrays(arrays, topology)
            return cls(
                front_end, transform, system, network, arrays["log_priors"], header["usual_frames"]
            )
        except KeyError as error:
            raise damaged(path, f"it has no {error}") from None


def _front_end(path: Path, arrays: Record, kind: str, config: dict[str, Any]) -> FrontEnd:
    if kind == Fbank.kind:
        return Fbank(**config)
    from hubbub.asr.models.encoder import Encoder

    if kind != Encoder.kind:
        raise HubbubError(f"{path} has a '{kind}' front end, which is unknown here: upgrade Hubbub")
    return Encoder(**config, arrays=part(arrays, "front_end."))


def _network(path: Path, arrays: Record, kind: str, config: dict[str, Any]) -> TrainedNetwork:
    if kind == MlpLayers.kind:
        return MlpLayers.from_arrays(arrays, config["layers"] + 1)
    if kind == TdnnfLayers.kind:
        return TdnnfLayers.from_arrays(arrays, 2 * config["layers"] + 3)
    from hubbub.asr.models.kinds import NETWORKS

    if kind not in NETWORKS:
        raise HubbubError(f"{path} has a '{kind}' network, which is unknown here: upgrade Hubbub")
    return NETWORKS[kind].from_arrays(config, arrays)
