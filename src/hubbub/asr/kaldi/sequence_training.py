"""Sequence training of a Kaldi nnet1 network, in the place of ``steps/nnet/train_mpe.sh``."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hubbub.asr.kaldi.passes import NnetTrainer
from hubbub.asr.kaldi.settings import AS_KALDI, SequenceTrainSettings
from hubbub.asr.kaldi.system import System
from hubbub.asr.kaldi.tables import Cmvn, KaldiUtterances, fingerprint, store_utterances
from hubbub.base.config import dump_settings, load_settings
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, remove, write_bytes
from hubbub.base.fingerprint import digest
from hubbub.base.guard import guarded
from hubbub.base.progress import log
from hubbub.base.skips import Skips
from hubbub.base.text import lines, some, tokens
from hubbub.formats.kaldi.table import Tables
from hubbub.runtime.machines import Machines
from hubbub.training.compute import prepare_process
from hubbub.training.devices import allow_tf32, take
from hubbub.training.run import open_run


@guarded()
def sequence_train(
    model: StrPath,
    transitions: StrPath,
    feats: Tables,
    alignments: Tables,
    lattices: Tables,
    out: StrPath,
    *,
    feature_transform: StrPath | None = None,
    class_frame_counts: StrPath | None = None,
    cmvn: Tables | None = None,
    utt2spk: StrPath | None = None,
    norm_vars: bool = False,
    silence_phones: Sequence[int] | None = None,
    dev: StrPath | None = None,
    as_kaldi: bool = False,
    config: StrPath | Mapping[str, Any] | None = None,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    device: str = "auto",
    cluster: str | None = None,
    seed: int | None = None,
    redo: bool = False,
) -> dict[str, Any]:
    """Train the nnet1 network ``model`` in the run folder ``out``, and return the summary.

    ``out/final.nnet`` is the result. ``dev`` is a file of keys to hold out. With ``as_kaldi`` the
    defaults are those of Kaldi's own trainer.
    """
    started = time.perf_counter()
    usual = load_settings(SequenceTrainSettings, {"sequence": AS_KALDI} if as_kaldi else None)
    settings = load_settings(SequenceTrainSettings, config, overrides, {"seed": seed}, usual)
    if (utt2spk or norm_vars) and not cmvn:
        raise HubbubError("--utt2spk and --norm-vars apply to statistics: add --cmvn")
    system = System.read(model, transitions, feature_transform, class_frame_counts, silence_phones)
    device = take(device)
    if not as_kaldi:
        allow_tf32(device)
    normaliser = Cmvn.read(cmvn, utt2spk, norm_vars) if cmvn else None
    held = [tokens(line)[0] for _, line in lines(Path(dev))] if dev else None
    tables = {"--feats": feats, "--alignments": alignments, "--lattices": lattices}
    inputs: dict[str, Any] = {name: fingerprint(table) for name, table in tables.items()}
    inputs["the CMVN"] = fingerprint(cmvn), fingerprint(utt2spk), norm_vars
    inputs["the system"] = _digests(system)["final.mdl"], system.width
    prepare_process()

    with open_run(Path(out), "asr sequence-train", SequenceTrainSettings, redo=redo) as run:
        given = feats, alignments, lattices
        store = partial(store_utterances, given, system.transitions, system.width, normaliser)
        stored = run.stage("cases", inputs, store)
        frames = stored["frames"]
        totals = {"training": len(stored["frames"]) + len(stored["skips"])}
        skips = Skips(run.path / "skipped.tsv", totals, settings.data.most_skipped)
        skips.add(stored["skips"])
        if system.counts is None:
            log.info("no --class-frame-counts: the priors are counted from the alignments")
            system = replace(system, counts=np.array(stored["counts"], np.float64))
        train_keys, dev_keys = _split(list(frames), held, settings)

        def train(folder: Path) -> dict[str, Any]:
            run.begin(dump_settings(settings), "final.nnet", *system.files())
            with Machines(cluster, settings.faults).team(workers) as team:
                load = KaldiUtterances(run.folder("cases"))
                own, held = ({key: frames[key] for key in keys} for keys in (train_keys, dev_keys))
                trainer = NnetTrainer(team, system, settings, device, own, load, run, folder)
                return trainer.train(held)

        inputs = _digests(system) | settings.model_dump(include={"seed", "sequence"})
        inputs |= {"--dev": fingerprint(dev), "--silence-phones": system.silence}
        summary = run.stage("sequence", inputs, train, precious=True)
        last = run.folder("sequence") / f"{len(summary['passes'])}.nnet"
        files = system.files() | {"final.nnet": last.read_bytes()}
        files |= {"cmvn_opts": f"--norm-vars={str(norm_vars).lower()}\n".encode()} if cmvn else {}
        for name, content in files.items():
            write_bytes(run.path / name, content)
        for name in {"final.feature_transform", "cmvn_opts"}.difference(files):
            remove(run.path / name)
        skips.report()
        summary |= {"utterances": len(train_keys), "skipped": skips.counts}
        return run.finish(summary, started)


def _digests(system: System) -> dict[str, Any]:
    return {name: digest([data]) for name, data in system.files().items()}


def _split(
    keys: list[str], held: list[str] | None, settings: SequenceTrainSettings
) -> tuple[list[str], list[str]]:
    if held is None:
        count = int(settings.sequence.held_out * len(keys))
        held = [keys[n] for n in np.random.default_rng(0).permutation(len(keys))[:count]]
    elif strays := sorted(set(held).difference(keys)):
        if len(strays) == len(set(held)):
            raise HubbubError(f"--dev lists {some(strays)}, and no key of the tables: check it")
        log.warning("--dev lists %s, which the tables lack", some(strays))
    chosen = set(held)
    if not (rest := [key for key in keys if key not in chosen]):
        raise HubbubError("--dev lists every utterance: leave some to train on")
    return rest, [key for key in keys if key in chosen]
