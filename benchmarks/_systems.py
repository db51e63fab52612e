"""The two Kaldi systems that sequence training is timed on. They are made once and cached."""

import gzip
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from _common import CACHE
from _kaldi import kaldi, read_model

from hubbub.asr.exports.kaldi import nnet1
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.trained import Layers, MlpLayers
from hubbub.asr.sequence.lattices import LatticeBatch
from hubbub.base.files import atomic_folder
from hubbub.formats.kaldi.lattice import read_lattice
from hubbub.formats.kaldi.nnet import nnet_bytes
from hubbub.formats.kaldi.table import read_table
from hubbub.formats.kaldi.values import read_alignment, read_matrix
from hubbub.runtime.mapping import batches
from hubbub.search.lattice import ordered

KALDI_RECIPE = CACHE / "an4-recipe"
_LARGE = 440, *6 * [2048], 9000


@dataclass(frozen=True)
class System:
    folder: Path
    model: AcousticModel

    def __truediv__(self, name: str) -> Path:
        return self.folder / name


def an4(data: Path) -> System:
    """From ``_kaldi_baseline.py``, which takes some minutes the first time."""
    folder, work = CACHE / "an4", KALDI_RECIPE
    if not folder.is_dir():
        recipe = Path(__file__).with_name("_kaldi_baseline.py"), data / "data/an4", work
        command = [sys.executable, *recipe, "--until", "lattices"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        with atomic_folder(folder) as made:
            for name in ("tri/final.mdl", "ce/final.nnet", "ce/input.nnet", "ce/pdf.counts"):
                shutil.copy(work / name, made)
            shutil.copy(work / "feats/train.fbank.ark", made / "feats.ark")
            shutil.copy(work / "lattices/train.ali", made / "ali.ark")
            _index(made, work / "lattices/train.lat")
    return System(
        folder, read_model(*(folder / n for n in ("final.nnet", "input.nnet", "pdf.counts")))
    )


def large(data: Path) -> System:
    """The stored LibriSpeech system, its network embedded in one of a Switchboard model's size."""
    source, folder = data / "kaldi/librispeech", CACHE / "large"
    small = read_model(source / "final.nnet", source / "input.nnet", source / "pdf.counts")
    layers = _embedded(small.network.layers)
    if not folder.is_dir():
        with atomic_folder(folder) as made:
            for name in ("final.mdl", "input.nnet", "feats.ark"):
                shutil.copyfile(source / name, made / name)
            for name in ("ali", "lat"):
                (made / f"{name}.1").write_bytes(
                    gzip.decompress((source / f"{name}.1.gz").read_bytes())
                )
            (made / "ali.1").rename(made / "ali.ark")
            counts = (source / "pdf.counts").read_text().strip("[] \n").split()
            counts += ["1"] * (_LARGE[-1] - len(counts))
            (made / "pdf.counts").write_text(f"[ {' '.join(counts)} ]\n")
            _pad_states(made / "final.mdl")
            (made / "final.nnet").write_bytes(nnet_bytes(nnet1(layers)))
            _index(made, made / "lat.1")
    priors = np.pad(small.log_priors, (0, _LARGE[-1] - len(small.log_priors)))
    return System(
        folder, AcousticModel(small.front_end, small.transform, None, MlpLayers(layers), priors)
    )


def _embedded(small: Layers) -> Layers:
    """The first units and outputs compute what ``small`` does. The other units are random."""
    rng, width = np.random.default_rng(0), len(small[0][1])
    same = np.eye(width, dtype=np.float32), np.zeros(width, np.float32)
    inner = [*small[:-1], *(len(_LARGE) - 1 - len(small)) * [same], small[-1]]
    layers = []
    for (inputs, outputs), (weight, bias) in zip(pairwise(_LARGE), inner, strict=True):
        wide = rng.standard_normal((outputs, inputs), np.float32) / np.float32(inputs**0.5)
        wide[: len(weight)] *= 1e-4
        wide[: len(weight), : weight.shape[1]] += weight
        layers.append((wide, np.pad(bias, (0, outputs - len(bias)))))
    return layers


def _pad_states(model: Path) -> None:
    """Kaldi wants a state for each output. One more tuple, after all others, names the last."""
    text, _ = kaldi("copy-transition-model", "--print-args=false", "--binary=false", model, "-")
    head, rest = text[: text.index("</TransitionModel>")].split("<Triples>")
    table, tail = rest.split("</Triples>")
    count, *rows = table.strip().splitlines()
    phone, state, _ = rows[-1].split()
    rows.append(f"{phone} {state} {_LARGE[-1] - 1}")
    table = "\n".join([str(int(count) + 1), *rows])
    tail = tail.replace("]", "-0.693 -0.693 ]")
    model.write_text(f"{head}<Triples> {table}\n</Triples>{tail}</TransitionModel>\n")


def _index(folder: Path, lattices: Path) -> None:
    """The lattices as an archive and a script file, which still holds once the folder is whole."""
    final = folder.with_name(folder.name.removeprefix(".").removesuffix(".partial"))
    kaldi("lattice-copy", f"ark:{lattices}", f"ark,scp:{folder}/lat.ark,{folder}/lat.scp")
    (folder / "lat.scp").write_text(
        (folder / "lat.scp").read_text().replace(str(folder), str(final))
    )


def read_batches(system: System, frames: int) -> Iterator[LatticeBatch]:
    """Kaldi's utterances, in buffers of at most so many frames."""
    features = dict(read_table(system / "feats.ark", read_matrix))
    references = dict(read_table(system / "ali.ark", read_alignment))
    utterances = (
        (features[key], references[key], ordered(lattice))
        for key, lattice in read_table(system / "lat.ark", read_lattice)
        if key in references
    )
    for buffer in batches(utterances, lambda utterance: len(utterance[0]), frames):
        yield LatticeBatch.of(*zip(*buffer, strict=True))
