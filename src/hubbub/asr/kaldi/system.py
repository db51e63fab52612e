"""The small files of a Kaldi nnet1 system, checked against each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath
from hubbub.base.progress import log
from hubbub.formats.kaldi.nnet import Component, nnet_bytes, read_nnet
from hubbub.formats.kaldi.places import open_object
from hubbub.formats.kaldi.sink import Sink
from hubbub.formats.kaldi.transitions import (
    TransitionModel,
    read_transition_model,
    write_transition_model,
)

_UNSEEN = float(np.finfo(np.float32).max) ** 0.5  # Kaldi's log prior, which switches a pdf off


@dataclass(frozen=True)
class System:
    network: list[Component]
    transform: list[Component]
    transitions: TransitionModel
    counts: Array | None
    silence: tuple[int, ...]

    @classmethod
    def read(
        cls,
        model: StrPath,
        transitions: StrPath,
        transform: StrPath | None,
        counts: StrPath | None,
        silence: Sequence[int] | None,
    ) -> Self:
        network, hmm = read_nnet(model), read_transition_model(transitions, nnet1=True)
        front = read_nnet(transform) if transform else []
        if any(component.kind == "Splice" for component in network):
            raise HubbubError(
                f"{model} splices frames itself: move its first components to --feature-transform "
                "with nnet-copy --remove-first-components"
            )
        if network[-1].outputs != hmm.pdfs:
            raise HubbubError(
                f"{model} has {network[-1].outputs} outputs, and {transitions} {hmm.pdfs} pdfs: "
                "name the files of one system"
            )
        if front and front[-1].outputs != network[0].inputs:
            raise HubbubError(
                f"{transform} gives {front[-1].outputs} values, and {model} takes "
                f"{network[0].inputs}: name the files of one system"
            )
        if silence is None:  # Kaldi's recipes give only silence an HMM that is not a plain chain
            branching = (
                p for p, states in hmm.topology.items() if max(map(len, states), default=0) > 2
            )
            silence = sorted(branching)
            log.info("silence phones, by their topology: %s", ":".join(map(str, silence)) or "none")
        seen = _read_counts(counts, hmm.pdfs) if counts else None
        return cls(network, front, hmm, seen, hmm.checked_phones(silence))

    @property
    def width(self) -> int:
        """The features in a frame."""
        return (self.transform or self.network)[0].inputs

    def files(self) -> dict[str, bytes]:
        """The system's files, named as ``steps/nnet/decode.sh`` looks for them."""
        write_transition_model(sink := Sink(True), self.transitions)
        files = {"final.nnet": nnet_bytes(self.network), "final.mdl": bytes(sink.data)}
        if self.transform:
            files["final.feature_transform"] = nnet_bytes(self.transform)
        if self.counts is not None:
            files["ali_train_pdf.counts"] = bytes(Sink(False).reals(self.counts).data)
        return files

    @property
    def log_priors(self) -> Array:
        assert self.counts is not None
        shares = self.counts / self.counts.sum()
        return np.where(shares < 1e-10, _UNSEEN, np.log(shares + 1e-20)).astype(np.float32)


def _read_counts(place: StrPath, pdfs: int) -> Array:
    with open_object(place) as stream:
        counts = stream.reals("f8").astype(np.float64)
    if len(counts) != pdfs or not (0 <= counts.min() <= counts.max() < np.inf and counts.any()):
        raise HubbubError(f"{place} must hold a count for each of the {pdfs} pdfs: check the path")
    return counts
