"""A graph of any sounds at all, which competes with a grammar for what lies outside it."""

import numpy as np

from hubbub.formats.automata import Fst
from hubbub.hmm.expand import add_self_loops, leaving_costs
from hubbub.hmm.phones import POSITIONS, SILENCE
from hubbub.hmm.system import HmmSystem
from hubbub.hmm.topology import MOST_STATES

_BETWEEN, _INSIDE = 0, 1  # words


def phone_loop(system: HmmSystem, word: int, word_cost: float, weight: float) -> Fst:
    """Silence and any words of any phones, each of which has the label ``word``.

    A state may have any of its pdfs, whatever its neighbours, so the graph is no larger than the
    transition model. A choice among n phones or pdfs costs ``weight`` times log n.
    """
    model, phones = system.transitions, system.phones
    tids = np.flatnonzero(
        ~model.is_self_loop & (phones.is_speech[model.phone] | (model.phone == SILENCE))
    )
    tids = tids[tids > 0]
    phone, state, following = model.phone[tids], model.state[tids], model.next_state[tids]
    speech, position = phone != SILENCE, np.array([*POSITIONS])[phones.position[phone]]
    first = np.where(speech & np.isin(position, [*"IE"]), _INSIDE, _BETWEEN)
    last = np.where(speech & np.isin(position, [*"BI"]), _INSIDE, _BETWEEN)
    ending = following == np.where(
        speech, len(system.topology.speech), len(system.topology.silence)
    )
    source = np.where(state == 0, first, phone * MOST_STATES + state)
    target = np.where(ending, last, phone * MOST_STATES + following)

    group = phones.base[phone] * MOST_STATES + state
    pdfs = np.bincount(np.unique([group, model.pdf[tids]], axis=1)[0])[group]
    choices = np.where(speech, pdfs * np.where(state == 0, len(phones.bases), 1), 1)
    begins = speech & (source == _BETWEEN)
    cost = leaving_costs(model)[tids] + weight * np.log(choices) + word_cost * begins
    nodes, ends = np.unique([source, target], return_inverse=True)
    final = np.where(nodes <= _INSIDE, 0, np.inf).astype(np.float32)
    source, target = ends.reshape(2, -1)
    return add_self_loops(Fst(source, target, tids, word * begins, cost, final), system)
