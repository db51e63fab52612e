"""HMM topologies: the states of a phone, their pdf classes, and the scales that suit them."""

from dataclasses import dataclass
from typing import Any, Self

from hubbub.formats.kaldi.transitions import Hmm
from hubbub.hmm.phones import PhoneSet

MOST_STATES = 5


@dataclass(frozen=True)
class Topology:
    """No arc leads back to state 0. Without a blank, a state's arcs go to consecutive states."""

    speech: Hmm
    silence: Hmm
    """The HMM of silence and of noises."""
    self_loop_pdfs: bool
    """Whether a state's self-loop has a pdf of its own, as in Kaldi's chain models."""
    acoustic_scale: float
    """The usual weight of log-likelihoods beside a graph's costs."""
    self_loop_scale: float
    blank: bool = False
    """Whether it is CTC's: state 1 is the blank, and silence is the delimiter between words."""

    def hmms(self, phones: PhoneSet) -> dict[int, Hmm]:
        speech = phones.is_speech
        return {p: self.speech if speech[p] else self.silence for p in range(1, len(phones))}

    def to_json(self) -> dict[str, Any]:
        return {
            "speech": self.speech,
            "silence": self.silence,
            "self_loop_pdfs": self.self_loop_pdfs,
            "acoustic_scale": self.acoustic_scale,
            "self_loop_scale": self.self_loop_scale,
            "blank": self.blank,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        speech, silence = (
            tuple(tuple((to, p) for to, p in arcs) for arcs in stored[key])
            for key in ("speech", "silence")
        )
        scales = stored["acoustic_scale"], stored["self_loop_scale"]
        return cls(speech, silence, stored["self_loop_pdfs"], *scales, stored.get("blank", False))


THREE_STATE = Topology(
    speech=tuple(((state, 0.75), (state + 1, 0.25)) for state in range(3)),
    silence=(
        tuple((state, 0.25) for state in range(4)),
        *3 * [tuple((state, 0.25) for state in range(1, 5))],
        ((4, 0.75), (5, 0.25)),
    ),
    self_loop_pdfs=False,
    acoustic_scale=0.1,
    self_loop_scale=0.1,
)
"""That of Kaldi's ``prepare_lang.sh``, for frames of 10 ms."""

_ONE: Hmm = (((0, 0.5), (1, 0.5)),)
ONE_STATE = Topology(_ONE, _ONE, self_loop_pdfs=True, acoustic_scale=0.3, self_loop_scale=0.3)
"""For frames of 30 ms: a phone's first frame has one pdf, and any others a second."""

CTC = Topology(
    speech=(((0, 0.5), (1, 0.5), (2, 0.5)), ((1, 0.5), (2, 0.5))),
    silence=(
        ((0, 0.5), (1, 0.5), (2, 0.5), (3, 0.5)),
        *2 * [((1, 0.5), (2, 0.5), (3, 0.5))],
    ),
    self_loop_pdfs=False,
    acoustic_scale=1.0,
    self_loop_scale=0.0,
    blank=True,
)
"""A phone, and then maybe blanks. Silence may repeat its delimiter. No transition costs a thing."""

BLANK, DELIMITER = 0, 1
"""Pdfs under ``CTC``. Base phone ``n`` has the pdf ``n + 1``, and the first base is silence."""
