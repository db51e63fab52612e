"""Decoding to determinised lattices beside ``latgen-faster-mapped``, on a trigram graph.

Each side, on one core, reads the graph and the same scores of LibriSpeech dev audio from disk and
writes lattices. Kaldi's own programs then score both sides' lattices.
"""

import gzip
import time
from collections import defaultdict
from pathlib import Path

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


def prepare(data: Path, source: Path, folder: Path) -> None:
    model = read_model(source / "final.nnet", source / "input.nnet", source / "pdf.counts")
    ids = dict(map(str.split, (source / "words.txt").read_text().splitlines()))
    utterances, by_speaker = read_corpus(data / "data/librispeech_mini/dev"), defaultdict(list)
    banks = {u.key: fbank(*decode_audio(read_audio_file(u.audio), 16000)) for u in utterances}
    for utterance in utterances:
        by_speaker[utterance.speaker].append(banks[utterance.key])
    with atomic_folder(folder) as made, table_writer(made / "scores.ark", write_matrix) as add:
        (made / "HCLG.fst").write_bytes(gzip.decompress((source / "HCLG.fst.gz").read_bytes()))
        text = ""
        for u in utterances[::EVERY]:
            centred = banks[u.key] - np.concatenate(by_speaker[u.speaker]).mean(axis=0)
            add(u.key, model.scores(centred))
            text += f"{u.key} {' '.join(ids.get(word, str(len(ids))) for word in u.words)}\n"
        (made / "text").write_text(text)


def decode(source: Path, folder: Path, most: int | None = None) -> tuple[int, float]:
    started, frames = time.perf_counter(), 0
    pdf = read_transition_model(source / "final.mdl").pdf
    graph = SearchGraph.build(read_fst(folder / "HCLG.fst"), pdf)
    with store_writer(folder / "ours.store") as add:
        for key, scores in read_table(folder / "scores.ark", read_matrix):
            states = search(graph, scores, SCALE, BEAMS, partial=True)
            add(key, determinize(states, SCALE, BEAMS.lattice_beam).to_arrays())
            if (frames := frames + len(scores)) > (most or np.inf):
                break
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
    heard = lattices.with_suffix(".words")
    kaldi("lattice-best-path", f"--acoustic-scale={SCALE}", f"ark:{lattices}", f"ark,t:{heard}")
    oracle, _ = kaldi("lattice-oracle", f"ark:{lattices}", f"ark:{text}", "ark:/dev/null")
    depth, _ = kaldi("lattice-depth", f"ark:{lattices}", "ark:/dev/null")
    return {
        "wer": word_errors(text, read_transcripts(heard)).wer,
        "oracle_wer": logged(r"Overall %WER (\S+)", oracle),
        "depth": logged(r"Overall density is (\S+)", depth),
    }


def main() -> None:
    options, data = parser(__doc__).parse_args(), set_up()
    source, folder = data / "kaldi/librispeech", CACHE / "search"
    if not folder.is_dir():
        prepare(data, source, folder)
    _, their_seconds = kaldi(
        "latgen-faster-mapped", f"--acoustic-scale={SCALE}", f"--beam={BEAMS.beam}",
        f"--lattice-beam={BEAMS.lattice_beam}", f"--max-active={BEAMS.max_active}",
        "--allow-partial=true", source / "final.mdl", folder / "HCLG.fst",
        f"ark:{folder / 'scores.ark'}", f"ark:{folder / 'kaldi.ark'}",
    )  # fmt: skip
    decode(source, folder, 1)  # loads the compiled kernels
    frames, seconds = decode(source, folder)
    records = Store(folder / "ours.store").items()
    texts = (as_text(key, Lattice.from_arrays(record)) for key, record in records)
    (folder / "ours.ark").write_text("".join(texts))
    ours, theirs = (quality(folder / f"{name}.ark", folder / "text") for name in ("ours", "kaldi"))
    assert abs(ours["wer"] - theirs["wer"]) < 1, (ours, theirs)
    ours["rate"], theirs["rate"] = frames / seconds, frames / their_seconds
    details = {"frames": frames, "ours": ours, "kaldi": theirs}
    report({"decode_vs_kaldi": their_seconds / seconds}, details, options.json)


if __name__ == "__main__":
    main()
