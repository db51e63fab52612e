"""SOND at full size beside FunASR 0.8.8: a chunk of 16 s, with 4 of its 16 slots used.

Both have the same weights, threads and allocator, and take turns. FunASR runs in whichever memory
layout is faster for it, in float32, since its mixed precision is for GPUs only.
"""

import copy
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import _funasr
import numpy as np
import torch
import yaml
from _common import CACHE, parser, report, set_up

from hubbub.diarization.funasr.translation import Translation
from hubbub.diarization.jobs import SondJob
from hubbub.diarization.network.power_set import classes_of
from hubbub.diarization.network.sond import Sond
from hubbub.diarization.rendering import Batch
from hubbub.diarization.settings import TrainSettings
from hubbub.training.compute import Compute, prepare_process
from hubbub.training.job import ReplicaSpec
from hubbub.training.replicas.replica import Replica

FRAMES, SECONDS, USED = 1600, 16, 4
LAYOUTS = {"funasr": torch.contiguous_format, "funasr_channels_last": torch.channels_last}


def chunk(settings: TrainSettings) -> Batch:
    rng, shape = np.random.default_rng(0), settings.network
    features = rng.normal(0, 1, (1, FRAMES, settings.features.bins)).astype(np.float32)
    profiles = np.zeros((1, shape.slots, shape.encoder.embedding), np.float32)
    labels = np.zeros((1, FRAMES // 8, shape.slots), bool)
    profiles[0, :USED] = rng.normal(0, 1, (USED, shape.encoder.embedding))
    labels[0, :, :USED] = (rng.random((20, USED)) < 0.3).repeat(10, 0)
    return Batch(features, [FRAMES], classes_of(labels[0], shape.at_once)[None], profiles, labels)


def ours(sond: Sond, settings: TrainSettings, batch: Batch) -> dict[str, Callable[[], Any]]:
    replica = Replica(
        SondJob(copy.deepcopy(sond), settings, settings.tuning, ()), ReplicaSpec(0, "cpu", 0)
    )
    sond = copy.deepcopy(sond).use(Compute.choose("cpu", settings.precision)).eval()
    inputs = torch.from_numpy(batch.features), batch.lengths, torch.from_numpy(batch.profiles)
    return {
        "infer": torch.inference_mode()(lambda: sond(*inputs).logits),
        "train": lambda: replica.train([batch], 0.01).loss,
    }


def theirs(model: Any, settings: TrainSettings, batch: Batch) -> dict[str, Callable[[], Any]]:
    arrays = batch.features, batch.profiles, batch.labels.astype(np.float32)
    inputs = [t for a in arrays for t in (torch.from_numpy(a), torch.tensor([a.shape[1]]))]
    learner = copy.deepcopy(model).train()
    adam = torch.optim.Adam(learner.parameters(), 0.01 * settings.tuning.rate, fused=True)

    def step() -> float:
        adam.zero_grad()
        (loss := learner(*inputs)[0]).backward()
        torch.nn.utils.clip_grad_norm_(learner.parameters(), settings.optimiser.clip)
        adam.step()
        return loss.item()

    infer = torch.inference_mode()(lambda: model.eval().prediction_forward(*inputs[:4]))
    return {"infer": infer, "train": step}


def in_turns(
    calls: dict[str, Callable[[], Any]], rounds: int
) -> tuple[dict[str, float], dict[str, Any]]:
    """Each one's median seconds of audio a second, and its second answer. Those are not timed."""
    answers = {name: [call(), call()][1] for name, call in calls.items()}
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            started = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - started)
    return {name: SECONDS / statistics.median(each) for name, each in times.items()}, answers


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--threads", type=int, default=1)
    options.add_argument("--rounds", type=int, default=5)
    given = options.parse_args()
    config = yaml.safe_load((set_up(kaldi=False) / "sond" / "finetune.yaml").read_text())
    torch.set_num_threads(given.threads)
    prepare_process()
    settings = Translation(config, (), "the config", "tuning", True).applied_to(TrainSettings())
    torch.manual_seed(0)
    sond, batch = Sond(settings.network, settings.features.bins), chunk(settings)
    sides = {"hubbub": ours(sond, settings, batch)}
    if Compute.choose("cpu", "auto").bf16:
        sides["hubbub_bf16"] = ours(sond, settings.model_copy(update={"precision": "bf16"}), batch)
    for name, layout in LAYOUTS.items():
        peer = _funasr.build(_funasr.install(CACHE / "funasr"), config)
        peer.load_state_dict(sond.state_dict())
        sides[name] = theirs(peer.to(memory_format=layout), settings, batch)

    ratios, rates, differences = {}, {}, {}
    for work in ("infer", "train"):
        rates[work], answers = in_turns({n: side[work] for n, side in sides.items()}, given.rounds)
        for name in sides.keys() - LAYOUTS.keys():
            key = work + name.removeprefix("hubbub")
            ratios[f"{key}_vs_funasr"] = rates[work][name] / max(rates[work][n] for n in LAYOUTS)
            differences[key] = float(torch.as_tensor(answers[name] - answers["funasr"]).abs().max())
            if not differences[key] < (0.3 if "bf16" in name else 1e-3):
                sys.exit(f"error: {key} differs from FunASR's answer by {differences[key]}")
    details = {"audio_seconds_a_second": rates, "largest_difference": differences}
    report(ratios, details | {"threads": given.threads}, given.json)


if __name__ == "__main__":
    main()
