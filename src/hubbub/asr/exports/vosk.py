"""A model folder for Vosk."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from hubbub.asr.decoding.endpoints import HESITATION, LONGEST, PAUSE, UNFINISHED
from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.exports import nnet3
from hubbub.asr.models.streaming import STEP_FRAMES
from hubbub.base.files import write_bytes, write_text
from hubbub.formats.automata import Fst
from hubbub.formats.kaldi.fst import write_fst
from hubbub.hmm.system import HmmSystem

_VOSK_FRAMES = 3  # of ours in one of Vosk's, whatever its config says
_VOSK_GRAPH_SCALE = 0.9  # it rescores each lattice so
_SKIP_COST = 0.15
_SHARPNESS = 4.0  # on all costs: Vosk sums over paths, and our balance is for the best one


def write_vosk_folder(decoder: Decoder, folder: Path, every_frame: bool) -> None:
    model, options, frames = decoder.model, decoder.options, 1 if every_frame else _VOSK_FRAMES
    chain, scale = _is_chain(decoder), _VOSK_GRAPH_SCALE / options.lm_weight
    search = {
        "acoustic-scale": 1.0 if chain else _SHARPNESS * scale,
        "beam": decoder.beam * (1 if chain else _SHARPNESS),
        "max-active": options.max_active,
        "lattice-beam": 4,
        "frame-subsampling-factor": frames,
        "frames-per-chunk": STEP_FRAMES,
    } | {f"endpoint.{name}": value for name, value in _endpoints(decoder).items()}
    write_text(folder / "conf/model.conf", nnet3.options(search))
    write_text(folder / "conf/fbank.conf", nnet3.fbank_options(model))
    # Given global_cmvn.stats, Vosk takes off little more than the global mean.
    network = nnet3.nnet3_model(model, 1 if chain else frames, True, scale if chain else 1.0)
    write_bytes(folder / "am/final.mdl", network)
    write_fst(folder / "graph/HCLG.fst", vosk_graph(decoder, every_frame))
    write_text(folder / "graph/words.txt", nnet3.symbols(decoder.graph.words))
    write_text(
        folder / "graph/phones/word_boundary.int", nnet3.word_boundaries(model.system.phones)
    )


def vosk_graph(decoder: Decoder, every_frame: bool) -> Fst:
    graph = nnet3.graph_with_penalty(decoder)
    if _is_chain(decoder):
        return graph
    graph = graph if every_frame else _for_long_frames(graph, decoder.model.system)
    return replace(graph, cost=_SHARPNESS * graph.cost, final=_SHARPNESS * graph.final)


def _is_chain(decoder: Decoder) -> bool:
    """Whether Vosk can run it as it is. An MLP's short frames have to be made up for."""
    return decoder.model.network.subsampling == _VOSK_FRAMES


def _endpoints(decoder: Decoder) -> dict[str, object]:
    """Kaldi's rules 2 and 3 would wait for the language model to favour a sentence's end."""
    unfinished = UNFINISHED * (1 if _is_chain(decoder) else _SHARPNESS)
    return {
        "silence-phones": ":".join(map(str, decoder.model.system.silence_phones)),
        "rule2.min-trailing-silence": round(PAUSE - 0.005, 3),  # clear of rounding
        "rule2.max-relative-cost": unfinished if decoder.graph.grammar else 1000,
        "rule3.min-trailing-silence": HESITATION,
        "rule4.min-trailing-silence": HESITATION,
        "rule5.min-utterance-length": LONGEST,
    }


def _for_long_frames(fst: Fst, system: HmmSystem) -> Fst:
    """A phone's three states would take 90 ms, so all but the last may be skipped.

    The last stays, as Kaldi finds the ends of words by it. A state's self-loop follows its arc, so
    a skip must land beyond the loop: each state with one gets a twin that has its other arcs.
    """
    model, label = system.transitions, fst.label
    loops = (label > 0) & model.is_self_loop[label]
    looping = np.unique(fst.source[loops])
    beyond = np.arange(fst.states, dtype=np.int32)
    beyond[looping] = fst.states + np.arange(len(looping))
    inner = (
        (label > 0)
        & ~loops
        & system.phones.is_speech[model.phone[label]]
        & (model.state[label] < 2)
    )
    source, nothing = np.where(loops, fst.source, beyond[fst.source]), np.zeros(len(looping), "i4")
    final = np.append(fst.final, fst.final[looping])
    final[looping] = np.inf
    return replace(
        fst,
        source=np.concatenate([source, source[inner], looping]),
        target=np.concatenate([fst.target, beyond[fst.target[inner]], beyond[looping]]),
        label=np.concatenate([label, 0 * label[inner], nothing]),
        word=np.concatenate([fst.word, fst.word[inner], nothing]),
        cost=np.concatenate(
            [np.where(loops, _VOSK_FRAMES, 1) * fst.cost, fst.cost[inner] + _SKIP_COST, nothing]
        ),
        final=final,
    )
