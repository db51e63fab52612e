"""A criterion's occupancies on Kaldi's lattices, as ``lattice-to-smbr-post`` and its kin give."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hubbub.asr import settings
from hubbub.asr.sequence.criterion import Criterion, checked
from hubbub.base.arrays import Array, offsets_of
from hubbub.base.config import load_settings
from hubbub.base.errors import HubbubError, UtteranceError
from hubbub.base.files import StrPath
from hubbub.base.guard import guarded
from hubbub.base.progress import log
from hubbub.formats.automata import Lattice
from hubbub.formats.kaldi.lattice import read_lattice
from hubbub.formats.kaldi.table import Tables, read_keyed, read_table, table_writer
from hubbub.formats.kaldi.transitions import read_transition_model
from hubbub.formats.kaldi.values import Posterior, read_alignment, write_posterior
from hubbub.search.criteria import Cells


@guarded()
def lattice_posteriors(
    transitions: StrPath,
    alignments: Tables,
    lattices: Tables,
    out: StrPath,
    *,
    criterion: str = "smbr",
    acoustic_scale: float = 1.0,
    lm_scale: float = 1.0,
    silence_phones: Sequence[int] = (),
    one_silence_class: bool = False,
    boost: float = 0.0,
    drop_frames: bool = True,
) -> dict[str, Any]:
    """Write the occupancies, by transition-id and from the lattices' own costs, to a table.

    The defaults are those of Kaldi's programs. For ``mmi`` they are the reference less the
    lattice's posteriors. The summary has the expected ``accuracy``, and the ``skipped`` keys.
    """
    if not np.isfinite([acoustic_scale, lm_scale]).all() or not acoustic_scale:
        raise HubbubError("the scales must be finite, and --acoustic-scale cannot be 0")
    model = read_transition_model(transitions, nnet1=True)
    values = {"criterion": criterion, "boost": boost, "drop_frames": False}
    values |= {"silence": "one-class" if one_silence_class else "ignored"}
    chosen, silence = load_settings(settings.Sequence, values), model.checked_phones(silence_phones)
    by_pdf = Criterion.of(chosen, acoustic_scale, model.pdf, model.phone, silence)
    by_tid = replace(by_pdf, pdf=np.arange(len(model.pdf), dtype=np.int32), lm_scale=lm_scale)
    references = read_keyed(alignments, read_alignment)
    skipped, correct, frames, done = {}, 0.0, 0, 0
    with table_writer(out, write_posterior) as add:
        for key, lattice in read_table(lattices, read_lattice):
            try:
                if key not in references:
                    raise UtteranceError("no alignment", "align it, or leave it out")
                lattice, reference = checked(lattice, references[key], model)
            except UtteranceError as error:
                log.warning("skipping %s: %s", key, error)
                skipped[key] = str(error)
                continue
            pdf = model.pdf if criterion == "mmi" and drop_frames else None
            posterior, right = _occupancies(by_tid, lattice, reference, pdf)
            add(key, posterior)
            correct, frames, done = correct + right, frames + len(reference), done + 1
        if not done:
            raise HubbubError(f"no lattice of {lattices} could be used: check the tables")
    return {"utterances": done, "frames": frames, "accuracy": correct / frames, "skipped": skipped}


def _occupancies(
    criterion: Criterion, lattice: Lattice, reference: Array, pdf: Array | None
) -> tuple[Posterior, float]:
    """With ``pdf``, frames whose reference pdf is not in the lattice are dropped."""
    cells = Cells.of(lattice, criterion.pdf)
    found = criterion(cells, None, reference)
    frames, kept = cells.frames.repeat(found.counts), found.values != 0
    if pdf is not None:
        present = np.zeros(len(reference), bool)
        times = cells.frames[cells.rows]
        present[times[pdf[cells.labels] == pdf[reference[times]]]] = True
        kept &= present[frames]
    order = np.flatnonzero(kept)[np.lexsort((found.labels[kept], frames[kept]))]
    offsets = offsets_of(np.bincount(frames[kept], minlength=len(reference)))
    return Posterior(offsets, found.labels[order], found.values[order]), found.correct
