"""The model that a run begins with: new, or from Hubbub's or FunASR's checkpoints."""

import itertools
import pickle
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.base.text import some
from hubbub.diarization.data.example import Source
from hubbub.diarization.model import Model
from hubbub.diarization.network.sond import Embedder, Sond
from hubbub.diarization.rendering import Renderer
from hubbub.diarization.settings import TrainSettings
from hubbub.diarization.trainer import fixed_batches

State = dict[str, Tensor]

_BATCHES_FOR_STATISTICS = 20


def is_ours(path: Path) -> bool:
    return path.is_dir() or path.suffix == ".safetensors"


def file_of(entry: str) -> Path:
    return Path(entry if Path(entry).exists() else entry.partition(":")[0])


def first_model(settings: TrainSettings, embeds: bool) -> tuple[Model, bool]:
    """The initial model, and whether it still lacks the statistics of its features."""
    torch.manual_seed(settings.seed)
    shape, statistics = settings.network, settings.data.statistics
    sond, loaded, theirs = Sond(shape, settings.features.bins), set[str](), None
    for entry in settings.start.weights:
        state, embedder_state = _read(file := file_of(entry))
        prefixes = [] if Path(entry) == file else entry.split(":")[1:4]
        loaded |= _load(sond, _renamed(state, *prefixes), entry, settings.start.ignore_mismatch)
        theirs = embedder_state or theirs
    if loaded and (fresh := [name for name, _ in sond.named_parameters() if name not in loaded]):
        log.info("not in the checkpoints, and so random: %s", some(fresh))
    normalises = shape.normalisation.over == "corpus"
    if statistics and normalises:
        loaded |= _load(sond, _read_statistics(Path(statistics)), statistics)
    ours = [file for file in map(file_of, settings.start.weights) if is_ours(file)]
    embedder, refiner = None, Model.load(ours[-1]).refiner if ours else None
    if embeds or theirs or settings.start.embedder:
        embedder = _first_embedder(settings, sond, theirs)
    model = Model(settings.features, settings.data.chunk_seconds, sond, embedder, None, refiner)
    return model, normalises and "normalize.mean" not in loaded


def _first_embedder(settings: TrainSettings, sond: Sond, inherited: State | None) -> Embedder:
    start, embedder = settings.start, Embedder(settings.network, settings.features.bins)
    embedder.load_state_dict(sond.state_dict(), strict=False)
    if start.embedder:
        state, own = _read(Path(start.embedder))
        # FunASR's speaker models keep the layers after the pooling in their decoder.
        state = own or {n.replace("decoder.resnet", "encoder.resnet"): t for n, t in state.items()}
        needed = {name for name, p in embedder.named_parameters() if p.requires_grad}
        if lacking := sorted(needed - state.keys()):
            raise HubbubError(f"{start.embedder} lacks {some(lacking)}: name a speaker model")
        places = embedder.state_dict()
        _load(embedder, {name: t for name, t in state.items() if name in places}, start.embedder)
    elif inherited:
        _load(embedder, inherited, start.weights[-1], start.ignore_mismatch)
    elif not settings.speakers.epochs:
        log.warning(
            "profiles come from %s: name a speaker model with --set start.embedder=FILE, or "
            "pretrain one with --set speakers.epochs=N",
            "SOND's own encoder" if start.weights else "an encoder with random weights",
        )
    return embedder


def estimate_statistics(model: Model, source: Source) -> None:
    batches = fixed_batches(source, Renderer(model.front_end, model.sond.shape))
    frames = np.concatenate(
        [
            item[:length]
            for batch in itertools.islice(batches, _BATCHES_FOR_STATISTICS)
            for item, length in zip(batch.features, batch.lengths, strict=True)
        ]
    )
    deviation, mean = torch.std_mean(torch.from_numpy(frames), 0)
    for network in filter(None, (model.sond, model.embedder)):
        if network.normalize.mean.any():  # an embedder that came with its own
            continue
        network.load_state_dict({"normalize.mean": mean, "normalize.std": deviation}, strict=False)


def _read(path: Path) -> tuple[State, State | None]:
    """SOND's tensors, and its embedder's if the file has them."""
    if is_ours(path):
        model = Model.load(path)
        return model.sond.state_dict(), model.embedder.state_dict() if model.embedder else None
    if not path.is_file():
        raise HubbubError(f"{path} does not exist: name a run folder or a checkpoint")
    try:
        state = torch.load(path, "cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, ValueError, IndexError):
        raise HubbubError(
            f"{path} is not a checkpoint of tensors alone, and no other object is unpickled: name "
            "a file of weights, such as FunASR's valid.acc.ave.pth"
        ) from None
    for wrapper in ("model", "state_dict"):  # of a trainer's checkpoint
        state = state.get(wrapper, state) if isinstance(state, dict) else state
    if not isinstance(state, dict) or not all(map(torch.is_tensor, state.values())):
        raise HubbubError(f"{path} does not map names to tensors: name a file of weights")
    return {str(name).removeprefix("module."): value for name, value in state.items()}, None


def _renamed(state: State, theirs: str = "", ours: str = "", left_out: str = "") -> State:
    unwanted = tuple(filter(None, left_out.split(",")))
    old, new = (f"{prefix}." if prefix else "" for prefix in (theirs, ours))
    wanted = {n: value for n, value in state.items() if not n.startswith(unwanted)}
    return {new + n.removeprefix(old): value for n, value in wanted.items() if n.startswith(old)}


def _load(module: nn.Module, state: State, origin: str, lenient: bool = False) -> set[str]:
    own = module.state_dict()
    fitting = {n: value for n, value in state.items() if n in own and own[n].shape == value.shape}
    misfits = [name for name in state if name not in fitting]
    if not state:
        raise HubbubError(f"{origin}: no tensor has such a name: check the prefixes")
    if misfits and not (lenient and fitting):
        raise HubbubError(
            f"{origin}: {some(misfits)} cannot be placed in this network: give the config that it "
            "was trained with, or leave those out with --set start.ignore_mismatch=true"
        )
    if misfits:
        log.warning("%s: leaving out %s, which fit nowhere", origin, some(misfits))
    if broken := [name for name, value in fitting.items() if not value.isfinite().all()]:
        raise HubbubError(f"{origin}: {some(broken)} are not finite: name an earlier checkpoint")
    module.load_state_dict(fitting, strict=False)
    return set(fitting)


def _read_statistics(path: Path) -> State:
    """Read feature statistics: sums as ESPnet and FunASR keep them, or Kaldi's two rows."""
    try:
        found = np.load(path)
        if isinstance(found, np.ndarray):
            count, sums, squares = found[0, -1], found[0, :-1], found[1, :-1]
        else:
            count, sums, squares = found["count"], found["sum"], found["sum_square"]
        if not count > 0:
            raise ValueError
    except (ValueError, KeyError, IndexError, EOFError, zipfile.BadZipFile):
        raise HubbubError(
            f"{path} holds no statistics: give an .npz of count, sum and sum_square, or none"
        ) from None
    mean = sums / count
    deviation = np.sqrt(np.maximum(squares / count - mean**2, 0))
    return {"normalize.mean": torch.tensor(mean), "normalize.std": torch.tensor(deviation)}
