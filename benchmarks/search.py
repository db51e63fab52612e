"""Decoding to determinised lattices beside ``latgen-faster-mapped``, on a trigram graph.

Each side, on one core, reads the graph and the same scores of LibriSpeech dev audio from disk and
writes lattices. Kaldi's own programs score both sides' lattices, which must agree in WER, oracle
WER and depth. Kaldi's are cached, since they take minutes. The sides are then timed in turn on a
fifth of those utterances, and their median times count.
"""

import gzip
import json
import os
import time
from collections import defaultdict
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np
from _common import CACHE, parser, report, set_up
from _kaldi import kaldi, logged, read_model

from hubbub.base.files import atomic_folder
from hubbub.features.fbank import fbank
from hubbub.formats.audio import decode_audio, read_audio_file
from hubbub.formats.automata import Lattice
from hubbub.formats.corpora.kaldi_folder import read_transcripts
from hubbub.formats.corpus import read_corpus
from hubbub.formats.kaldi.fst import read_fst
from hubbub.formats.kaldi.table import read_table, table_writer
from hubbub.formats.kaldi.transitions import read_transition_model
from hubbub.formats.kaldi.values import read_matrix, write_matrix
from hubbub.formats.store import Store, store_writer
from hubbub.scoring import word_errors
from hubbub.search.decoder import Beams, search
from hubbub.search.determinize import determinize
from hubbub.search.graph import SearchGraph

SCALE, BEAMS = 0.1, Beams(13, 6, 7000)
EVERY = 3  # utterances of dev, of which one is decoded
TIMED_EVERY = 5  # decoded utterances, of which one is timed
WER_TOLERANCE, DEPTH_TOLERANCE = 0.5, 0.1  # in points, and as a share of Kaldi's depth


def prepare(data: Path, source: Path, folder: Path) -> None:
    model = read_model(source / "final.nnet", source / "input.nnet", source / "pdf.counts")
    ids = dict(map(str.split, (source / "words.txt").read_text().splitlines()))
    utterances, by_speaker = read_corpus(data / "data/librispeech_mini/dev"), defaultdict(list)
    feats = {u.key: fbank(*decode_audio(read_audio_file(u.audio), 16000)) for u in utterances}
    for utterance in utterances:
        by_speaker[utterance.speaker].append(feats[utterance.key])
    with atomic_folder(folder) as made:
        (made / "HCLG.fst").write_bytes(gzip.decompress((source / "HCLG.fst.gz").read_bytes()))
        text = ""
        with table_writer(made / "scores.ark", write_matrix) as add:
            for u in utterances[::EVERY]:
                cmvn_feats = feats[u.key] - np.concatenate(by_speaker[u.speaker]).mean(axis=0)
                add(u.key, model.scores(cmvn_feats))
                text += f"{u.key} {' '.join(ids.get(word, str(len(ids))) for word in u.words)}\n"
        (made / "text").write_text(text)
        with table_writer(made / "timed.ark", write_matrix) as add:
            for item in islice(read_table(made / "scores.ark", read_matrix), 0, None, TIMED_EVERY):
                add(*item)
        kaldi_decode(source, made, "scores.ark", "kaldi.ark")


def kaldi_decode(source: Path, folder: Path, table: str, out: str) -> float:
    """Returns the seconds that it took."""
    return kaldi(
        "latgen-faster-mapped", f"--acoustic-scale={SCALE}", f"--beam={BEAMS.beam}",
        f"--lattice-beam={BEAMS.lattice_beam}", f"--max-active={BEAMS.max_active}",
        "--allow-partial=true", source / "final.mdl", folder / "HCLG.fst",
        f"ark:{folder / table}", f"ark:{folder / out}",
    )[1]  # fmt: skip


def decode(source: Path, folder: Path, table: str) -> tuple[int, float]:
    """Writes ``ours.store``. Returns the frames, and the seconds that they took."""
    started, frames = time.perf_counter(), 0
    pdf = read_transition_model(source / "final.mdl").pdf
    graph = SearchGraph.build(read_fst(folder / "HCLG.fst"), pdf)
    with store_writer(folder / "ours.store") as add:
        for key, scores in read_table(folder / table, read_matrix):
            states = search(graph, scores, SCALE, BEAMS, partial=True)
            add(key, determinize(states, SCALE, BEAMS.lattice_beam).to_arrays())
            frames += len(scores)
    return frames, time.perf_counter() - started


def as_text(key: str, lattice: Lattice) -> str:
    strings = np.split(lattice.tids.astype(str), lattice.offsets[1:-1])
    columns = (
        lattice.source,
        lattice.target,
        lattice.word,
        lattice.graph_cost,
        lattice.acoustic_cost,
    )
    arcs = (
        "{} {} {} {},{},{}\n".format(*arc, "_".join(tids))
        for *arc, tids in zip(*columns, strings, strict=True)
    )
    return f"{key} \n{''.join(arcs)}{lattice.states - 1} 0,0,\n\n"


def quality(lattices: Path, text: Path) -> dict[str, float]:
    best = lattices.with_suffix(".words")
    kaldi("lattice-best-path", f"--acoustic-scale={SCALE}", f"ark:{lattices}", f"ark,t:{best}")
    oracle, _ = kaldi("lattice-oracle", f"ark:{lattices}", f"ark:{text}", "ark:/dev/null")
    depth, _ = kaldi("lattice-depth", f"ark:{lattices}", "ark:/dev/null")
    return {
        "wer": word_errors(text, read_transcripts(best)).wer,
        "oracle_wer": logged(r"Overall %WER (\S+)", oracle),
        "depth": logged(r"Overall density is (\S+)", depth),
    }


def kaldi_build() -> str:
    """The conda package, which fixes the compiler's flags. Other builds do not record theirs."""
    for path in Path(os.environ["HUBBUB_KALDI"]).resolve().parent.glob("conda-meta/kaldi-[0-9]*"):
        return "conda package {name} {version} {build}".format_map(json.loads(path.read_text()))
    return "unknown"


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--rounds", type=int, default=3)
    options, data = arguments.parse_args(), set_up()
    source, folder = data / "kaldi/librispeech", CACHE / "decoding"
    if not folder.is_dir():
        prepare(data, source, folder)
    decode(source, folder, "scores.ark")  # which also loads the compiled kernels
    records = Store(folder / "ours.store").items()
    texts = (as_text(key, Lattice.from_arrays(record)) for key, record in records)
    (folder / "ours.ark").write_text("".join(texts))
    ours, theirs = (quality(folder / f"{name}.ark", folder / "text") for name in ("ours", "kaldi"))
    for name in ("wer", "oracle_wer"):
        assert abs(ours[name] - theirs[name]) < WER_TOLERANCE, (name, ours, theirs)
    assert abs(ours["depth"] / theirs["depth"] - 1) < DEPTH_TOLERANCE, ("depth", ours, theirs)
    our_seconds, their_seconds = [], []
    for _ in range(options.rounds):
        their_seconds.append(kaldi_decode(source, folder, "timed.ark", "kaldi-timed.ark"))
        frames, seconds = decode(source, folder, "timed.ark")
        our_seconds.append(seconds)
    ours |= {"rate": frames / median(our_seconds), "seconds": our_seconds}
    theirs |= {"rate": frames / median(their_seconds), "seconds": their_seconds}
    details = {"frames": frames, "ours": ours, "kaldi": theirs | {"build": kaldi_build()}}
    report({"decode_vs_kaldi": ours["rate"] / theirs["rate"]}, details, options.json)


if __name__ == "__main__":
    main()
