"""Kaldi's sequence training of one of our runs: its network, references and unigram graph."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from _kaldi import kaldi, logged, read_model
from _kaldi_baseline import Settings

from hubbub import asr
from hubbub.asr.data.corpus import Sources
from hubbub.asr.data.examples import Example, FeatureStore
from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.lang.graphs import Language
from hubbub.asr.settings import TrainSettings
from hubbub.asr.stages.alignments import Alignments
from hubbub.base.config import load_settings
from hubbub.formats.kaldi.fst import write_fst
from hubbub.formats.kaldi.table import table_writer
from hubbub.formats.kaldi.values import write_alignment, write_matrix
from hubbub.scoring import word_errors

_USUAL_BEAMS = 0.1, 11, 6, 5000  # of its recipe for a large vocabulary
_SAMPLED = 10  # those are timed on one utterance in so many


def kaldi_smbr(run: Path, sources: Sources) -> dict[str, Any]:
    """The seconds of its lattices, with our beams and with its own, and of its four passes."""
    settings, start = (
        load_settings(TrainSettings, run / "config.yaml"),
        Decoder.load(run / "ce"),
    )
    model, feats = start.model, FeatureStore(run / "stages/features/banks.store")
    with tempfile.TemporaryDirectory() as folder:
        asr.export(run / "ce", "kaldi", work := Path(folder, "kaldi"))
        _write_inputs(run, work, start, sources, feats)
        transform, counts = work / "final.feature_transform", work / "ali_train_pdf.counts"
        network = f"--feature-transform={transform}", f"--class-frame-counts={counts}"

        def lattices(
            name: str, scale: float, beam: float, lattice_beam: float, active: int
        ) -> float:
            scores = f"ark:{work / 'scores.ark'}"
            _, scoring = kaldi(
                "nnet-forward",
                "--no-softmax=true",
                *network,
                work / "final.nnet",
                f"ark:{work / name}.ark",
                scores,
            )
            _, search = kaldi(
                "latgen-faster-mapped", f"--acoustic-scale={scale}", f"--beam={beam}",
                f"--lattice-beam={lattice_beam}", f"--max-active={active}", "--allow-partial=true",
                work / "final.mdl", work / "unigram.fst", scores,
                f"ark,scp:{work / 'lat.ark'},{work / 'lat.scp'}",
            )  # fmt: skip
            return scoring + search

        ours, sizes = (
            settings.lattices,
            [(work / f"{n}.ark").stat().st_size for n in ("all", "few")],
        )
        found: dict[str, Any] = {
            "usual_lattice_seconds": lattices("few", *_USUAL_BEAMS) * sizes[0] / sizes[1],
            "lattice_seconds": lattices(
                "all", ours.acoustic_scale, ours.beam, ours.lattice_beam, ours.max_active
            ),
            "passes": [],
        }
        for _ in range(Settings().smbr_iterations):
            output, seconds = kaldi(
                "nnet-train-mpe-sequential", *network, "--do-smbr=true", "--acoustic-scale=0.1",
                f"--learn-rate={Settings().smbr_rate}", "--one-silence-class=true",
                f"--silence-phones={':'.join(map(str, model.system.silence_phones))}",
                work / "final.nnet", work / "final.mdl", f"ark:{work / 'all.ark'}",
                f"scp:{work / 'lat.scp'}", f"ark:{work / 'ali.ark'}", work / "final.nnet",
            )  # fmt: skip
            accuracy = logged(r"average frame-accuracy is (\S+)", output)
            assert accuracy > 0.4, "its lattices are far from the references"
            found["passes"].append({"seconds": seconds, "accuracy": accuracy})
        model = replace(model, network=read_model(work / "final.nnet", transform, counts).network)
    decoder, said = start.changed(start.options, model), {u.key: u.words for u in sources.dev}
    heard = {key: decoder.words(model.scored_feats(feats(_example(key)))) for key in said}
    return found | {"wer": word_errors(said, heard).wer}


def _example(key: str) -> Example:
    return Example(key, "", ("word",), 0)


def _write_inputs(
    run: Path, work: Path, start: Decoder, sources: Sources, feats: FeatureStore
) -> None:
    references = Alignments(run / "stages/cross-entropy/alignments.store")
    language = Language.of(sources.lexicon, [u.words for u in sources.train], sources.phones)
    sentences = [language.pronounceable(u.words) for u in sources.train]
    stats = Dictionary.load(run / "ce").pronunciation_stats
    write_fst(
        work / "unigram.fst", language.denominator_graph(start.model.system, sentences, stats)
    )
    train = [e for u in sources.train if (e := _example(u.key)) in references]
    train = [train[n] for n in np.random.default_rng(0).permutation(len(train))]
    for name, part in (("all", train), ("few", train[::_SAMPLED])):
        with table_writer(f"ark:{work / name}.ark", write_matrix) as add:
            for example in part:
                add(example.key, start.model.transform.cmvn(feats(example)))
    with table_writer(f"ark:{work / 'ali.ark'}", write_alignment) as add:
        for example in train:
            add(example.key, references(example))
