"""The sequence criteria as a loss on any model's log-likelihoods."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hubbub.asr import settings
from hubbub.asr.sequence.criterion import Criterion, checked
from hubbub.base.arrays import Array
from hubbub.base.config import load_settings
from hubbub.base.errors import HubbubError, UtteranceError
from hubbub.base.files import StrPath
from hubbub.formats.automata import Lattice
from hubbub.formats.kaldi.transitions import read_transition_model


class SequenceLoss:
    """sMBR, MPE or MMI, for lattices and alignments of the Kaldi model ``transitions``.

    For ``smbr`` and ``mpe`` the loss is the expected number of wrong frames. For ``mmi`` it is the
    lattice's log-score less the reference's scaled log-likelihood. The gradient is the loss's own,
    except on the frames that MMI is told to drop.
    """

    def __init__(
        self,
        transitions: StrPath,
        criterion: str = "smbr",
        *,
        acoustic_scale: float = 0.1,
        lm_scale: float = 1.0,
        silence_phones: Sequence[int] = (),
        one_silence_class: bool = True,
        boost: float = 0.0,
        drop_frames: bool = False,
    ) -> None:
        self._model = model = read_transition_model(transitions)
        values = {"criterion": criterion, "boost": boost, "drop_frames": drop_frames}
        values |= {"silence": "one-class" if one_silence_class else "ignored"}
        chosen = load_settings(settings.Sequence, values | {"skip_uncontested": False})
        silence = model.checked_phones(silence_phones)
        found = Criterion.of(chosen, acoustic_scale, model.pdf, model.phone, silence)
        self._criterion = replace(found, lm_scale=lm_scale)

    @property
    def pdfs(self) -> int:
        """The log-likelihoods that a frame must have."""
        return self._model.pdfs

    def __call__(
        self,
        log_likelihoods: Tensor | Sequence[Tensor],
        lattices: Lattice | Sequence[Lattice],
        alignments: Array | Sequence[Array],
    ) -> Tensor:
        """For one utterance's (frames, pdfs), or summed over a list or a padded batch of them.

        A constant for each frame has no effect, so logits less log priors will do.
        """
        if isinstance(lattices, Lattice):
            return self._one(log_likelihoods, lattices, alignments, padded=False)
        if not len(log_likelihoods) == len(lattices) == len(alignments) > 0:
            raise HubbubError(
                "give as many lattices and alignments as utterances, and at least one"
            )
        padded, losses = isinstance(log_likelihoods, Tensor), []
        for number, each in enumerate(zip(log_likelihoods, lattices, alignments, strict=True)):
            try:
                losses.append(self._one(*each, padded=padded))
            except UtteranceError as error:
                raise HubbubError(f"utterance {number} of the batch: {error}") from None
        return torch.stack(losses).sum()

    def _one(self, scores: Any, lattice: Lattice, alignment: Any, padded: bool) -> Tensor:
        lattice, reference = checked(lattice, np.asarray(alignment), self._model)
        scores = scores[: len(reference)] if padded else scores
        if scores.shape != (len(reference), self.pdfs):
            raise UtteranceError(
                "wrong size",
                f"the log-likelihoods are {tuple(scores.shape)}: give {len(reference)} frames of "
                f"{self.pdfs} pdfs",
            )
        return _Loss.apply(scores, self._criterion, lattice, reference)  # type: ignore[no-untyped-call]


class _Loss(torch.autograd.Function):
    """Only the scores that the lattice names leave the device."""

    @staticmethod
    def forward(
        context: Any, scores: Tensor, criterion: Criterion, lattice: Lattice, reference: Array
    ) -> Tensor:
        def at(frames: Array, labels: Array) -> tuple[Tensor, ...]:
            return tuple(
                torch.from_numpy(a).to(scores.device, torch.long) for a in (frames, labels)
            )

        cells, scale = criterion.cells(lattice), criterion.acoustic_scale
        named = scores[at(cells.frames[cells.rows], cells.labels)].double().cpu().numpy()
        found = criterion(cells, named, reference)
        loss = len(reference) - found.correct
        if criterion.settings.criterion == "mmi":
            own = scores[at(np.arange(len(reference)), criterion.pdf[reference])]
            loss = found.log_score - scale * float(own.double().sum())
        context.shape = scores.shape
        context.cells = at(cells.frames.repeat(found.counts), found.labels)
        context.slopes = torch.from_numpy(-scale * found.values).to(scores)
        return scores.new_tensor(loss, dtype=torch.promote_types(scores.dtype, torch.float32))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        slopes = context.slopes * outer.to(context.slopes)
        return slopes.new_zeros(context.shape).index_put_(context.cells, slopes), None, None, None
