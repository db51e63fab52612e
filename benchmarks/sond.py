"""SOND at full size beside FunASR 0.8.8, on chunks of 16 s.

There are three cases: one chunk with 4 of its 16 speaker slots used, one with all 16 used, and a
batch of chunks with 4. Both sides have the same weights, threads and allocator, and take turns.
FunASR runs in whichever memory layout is faster for it, in float32, since its mixed precision is
for GPUs only.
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

FRAMES, SECONDS, USUAL_SPEAKERS = 1600, 16, 4
LAYOUTS = {"funasr": torch.contiguous_format, "funasr_channels_last": torch.channels_last}


def chunks(settings: TrainSettings, count: int, speakers: int) -> Batch:
    """On average 1.2 speak at once, and never more than a class can hold."""
    rng, shape = np.random.default_rng(0), settings.network
    features = rng.normal(0, 1, (count, FRAMES, settings.features.bins)).astype(np.float32)
    profiles = np.zeros((count, shape.slots, shape.encoder.embedding), np.float32)
    labels = np.zeros((count, FRAMES // 8, shape.slots), bool)
    profiles[:, :speakers] = rng.normal(0, 1, (count, speakers, shape.encoder.embedding))
    labels[..., :speakers] = (rng.random((count, 20, speakers)) < 1.2 / speakers).repeat(10, 1)
    labels &= labels.cumsum(axis=2) <= shape.at_once
    classes = np.stack([classes_of(item, shape.at_once) for item in labels])
    return Batch(features, [FRAMES] * count, classes, profiles, labels)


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
    inputs = [t for a in arrays for t in (torch.from_numpy(a), torch.tensor([a.shape[1]] * len(a)))]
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
    """Each side's median seconds for a call, and its second answer.

    The first call warms up. The second also finds FunASR's slower layout, which is then left out.
    """
    times: dict[str, list[float]] = {name: [] for name in calls}

    def timed(name: str) -> Any:
        started = time.perf_counter()
        answer = calls[name]()
        times[name].append(time.perf_counter() - started)
        return answer

    answers = {name: [call(), timed(name)][1] for name, call in calls.items()}
    slower = max(LAYOUTS, key=times.__getitem__)
    for _ in range(rounds - 1):
        for name in calls:
            if name != slower:
                timed(name)
    return {name: statistics.median(each) for name, each in times.items()}, answers


def sides_of(
    sond: Sond, settings: TrainSettings, config: dict[str, Any], batch: Batch
) -> dict[str, dict[str, Callable[[], Any]]]:
    sides = {"hubbub": ours(sond, settings, batch)}
    if Compute.choose("cpu", "auto").bf16:
        sides["hubbub_bf16"] = ours(sond, settings.model_copy(update={"precision": "bf16"}), batch)
    for name, layout in LAYOUTS.items():
        peer = _funasr.build(_funasr.install(CACHE / "funasr"), config)
        peer.load_state_dict(sond.state_dict())
        sides[name] = theirs(peer.to(memory_format=layout), settings, batch)
    return sides


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--threads", type=int, default=1)
    options.add_argument("--rounds", type=int, default=3)
    options.add_argument("--batch", type=int, default=2, help="chunks in the third case")
    given = options.parse_args()
    config = yaml.safe_load((set_up(kaldi=False) / "sond" / "finetune.yaml").read_text())
    torch.set_num_threads(given.threads)
    prepare_process()
    settings = Translation(config, (), "the config", "tuning", True).applied_to(TrainSettings())
    torch.manual_seed(0)
    sond = Sond(settings.network, settings.features.bins)
    cases = {
        "": (1, USUAL_SPEAKERS),
        "_all_slots": (1, settings.network.slots),
        "_batch": (given.batch, USUAL_SPEAKERS),
    }

    ratios, rates, differences = {}, {}, {}
    for case, (count, speakers) in cases.items():
        sides = sides_of(sond, settings, config, chunks(settings, count, speakers))
        for work in ("infer", "train"):
            seconds, answers = in_turns({n: side[work] for n, side in sides.items()}, given.rounds)
            rates[work + case] = {name: count * SECONDS / each for name, each in seconds.items()}
            for name in sides.keys() - LAYOUTS.keys():
                key = work + case + name.removeprefix("hubbub")
                ratios[f"{key}_vs_funasr"] = min(seconds[n] for n in LAYOUTS) / seconds[name]
                difference = float(torch.as_tensor(answers[name] - answers["funasr"]).abs().max())
                if not difference < (0.3 if "bf16" in name else 1e-3):
                    sys.exit(f"error: {key} differs from FunASR's answer by {difference}")
                differences[key] = difference
    details = {"audio_seconds_a_second": rates, "largest_difference": differences}
    report(ratios, details | {"threads": given.threads, "batch": given.batch}, given.json)


if __name__ == "__main__":
    main()
