"""A folder for Kaldi's own programs, with the network as nnet3, and an MLP as nnet1 too."""

from pathlib import Path

import numpy as np

from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.exports import nnet3
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.trained import Layers, MlpLayers
from hubbub.base.files import write_bytes, write_text
from hubbub.formats.kaldi.fst import write_fst
from hubbub.formats.kaldi.nnet import Component, input_components, nnet_bytes
from hubbub.formats.kaldi.sink import Sink
from hubbub.formats.kaldi.transitions import write_transition_model
from hubbub.hmm.system import HmmSystem
from hubbub.hmm.tree import CENTRE

_PRIOR_FRAMES = 1e8


def write_kaldi_folder(decoder: Decoder, folder: Path, home: Path) -> None:
    """``home`` is where the folder will be, which one config has to name."""
    model, options = decoder.model, decoder.options
    online: dict[str, object] = {"feature-type": "fbank", "fbank-config": home / "conf/fbank.conf"}
    search: dict[str, object] = {"acoustic-scale": 1 / options.lm_weight, "beam": decoder.beam}
    if isinstance(model.network, MlpLayers):
        contents = _nnet1_files(model) | {"nnet3/final.mdl": nnet3.nnet3_model(model)}
    else:
        contents = {"final.mdl": nnet3.nnet3_model(model, scale=1 / options.lm_weight)}
        contents["frame_subsampling_factor"] = b"%d\n" % model.network.subsampling
        search |= {"acoustic-scale": 1.0, "frame-subsampling-factor": model.network.subsampling}
    if statistics := nnet3.cmvn_statistics(model):
        contents |= {"global_cmvn.stats": statistics, "conf/online_cmvn.conf": b""}
        online["cmvn-config"] = home / "conf/online_cmvn.conf"
        online["global-cmvn-stats"] = home / "global_cmvn.stats"
    texts = {
        "tree": _tree(model.system),
        "graph/words.txt": nnet3.symbols(decoder.graph.words),
        "graph/phones.txt": nnet3.symbols(model.system.phones.names),
        "graph/phones/word_boundary.int": nnet3.word_boundaries(model.system.phones),
        "graph/phones/silence.csl": ":".join(map(str, model.system.silence_phones)) + "\n",
        "conf/fbank.conf": nnet3.fbank_options(model),
        "conf/decode.conf": nnet3.options({**search, "max-active": options.max_active}),
        "conf/online.conf": nnet3.options(online),
    }
    for name, content in contents.items():
        write_bytes(folder / name, content)
    for name, text in texts.items():
        write_text(folder / name, text)
    write_fst(folder / "graph/HCLG.fst", nnet3.graph_with_penalty(decoder))


def _nnet1_files(model: AcousticModel) -> dict[str, bytes]:
    write_transition_model(transitions := Sink(True), model.system.transitions)
    counts, transform = np.exp(model.log_priors.astype(np.float64)) * _PRIOR_FRAMES, model.transform
    return {
        "final.mdl": bytes(transitions.data),
        "final.nnet": nnet_bytes(nnet1(nnet3.layers_of(model))),
        "final.feature_transform": nnet_bytes(
            input_components(transform.offsets, transform.shift, transform.scale)
        ),
        "ali_train_pdf.counts": bytes(Sink(False).reals(counts).data),
    }


def nnet1(layers: Layers) -> list[Component]:
    components = []
    for weight, bias in layers:
        size = len(bias)
        components.append(Component("AffineTransform", weight.shape[1], size, (weight, bias)))
        components.append(Component("ParametricRelu", size, size, (np.ones(size), np.zeros(size))))
    return [*components[:-1], Component("Softmax", size, size)]


def _tree(system: HmmSystem) -> str:
    """A table by phone, a table by pdf class, and then the questions about the neighbours."""
    tree, topology = system.tree, system.transitions.topology
    firsts = [0, system.pdfs // 2] if system.topology.self_loop_pdfs else [0]

    def node(number: int, phone: int, first: int) -> str:
        if number < 0:
            return f"CE {first + ~number}"
        no, yes = tree.children[number].tolist()
        if tree.column[number] == CENTRE:
            return node(yes if tree.members[number, phone] else no, phone, first)
        members = " ".join(map(str, np.flatnonzero(tree.members[number])))
        answers = f"{node(yes, phone, first)} {node(no, phone, first)}"
        return f"SE {tree.column[number]} [ {members} ]\n{{ {answers} }}"

    def table(key: int, entries: list[str]) -> str:
        return f"TE {key} {len(entries)} ( {' '.join(entries)} )\n"

    by_phone = [
        table(
            -1,
            [
                node(int(root), phone, n)
                for root in tree.roots[phone, : len(states)]
                for n in firsts
            ],
        )
        for phone, states in topology.items()
    ]
    return f"ContextDependency 3 1 ToPdf {table(CENTRE, ['NULL', *by_phone])}EndContextDependency\n"
