"""A model folder for Vosk."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.exports import nnet3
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
    search = {
        "acoustic-scale": _SHARPNESS * _VOSK_GRAPH_SCALE / options.lm_weight,
        "beam": _SHARPNESS * decoder.beam,
        "max-active": options.max_active,
        "lattice-beam": 4,
        "frame-subsampling-factor": frames,
        "frames-per-chunk": 51,
        "endpoint.silence-phones": ":".join(map(str, model.system.silence_phones)),
    }
    write_text(folder / "conf/model.conf", nnet3.options(search))
    write_text(folder / "conf/fbank.conf", nnet3.fbank_options(model))
    # Given global_cmvn.stats, Vosk takes off little more than the global mean.
    write_bytes(folder / "am/final.mdl", nnet3.nnet3_model(model, frames, own_mean=True))
    write_fst(folder / "graph/HCLG.fst", vosk_graph(decoder, every_frame))
    write_text(folder / "graph/words.txt", nnet3.symbols(decoder.graph.words))
    write_text(
        folder / "graph/phones/word_boundary.int", nnet3.word_boundaries(model.system.phones)
    )


def vosk_graph(decoder: Decoder, every_frame: bool) -> Fst:
    graph = nnet3.graph_with_penalty(decoder)
    graph = graph if every_frame else _for_long_frames(graph, decoder.model.system)
    return replace(graph, cost=_SHARPNESS * graph.cost, final=_SHARPNESS * graph.final)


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
