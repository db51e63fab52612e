"""Profiles: the embedder's vectors for clips of a speaker."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from hubbub.base.arrays import Array
from hubbub.base.progress import progress
from hubbub.diarization.data.simulation import Embeddings
from hubbub.diarization.data.voices import Voice
from hubbub.diarization.front_end import FrontEnd
from hubbub.diarization.network.sond import Embedder
from hubbub.features.mixing import at_speed
from hubbub.runtime.mapping import parallel_map
from hubbub.runtime.team import Team
from hubbub.training.compute import prepare_process


@torch.no_grad()
def embed(embedder: Embedder, front_end: FrontEnd, clips: Iterable[Array]) -> Array:
    """Unit-length embeddings of clips of samples: (clips, embedding)."""
    features = [torch.from_numpy(front_end.features(clip)) for clip in clips]
    batch = torch.nn.utils.rnn.pad_sequence(features, batch_first=True)
    lengths = [len(item) for item in features]
    return embedder.eval().embed(batch.to(embedder.compute.device), lengths).cpu().numpy()


def embed_voices(
    team: Team | None,
    embedder: Embedder,
    front_end: FrontEnd,
    wanted: Sequence[tuple[Voice, float]],
) -> Embeddings:
    items = (([v.tape.read(*clip) for clip in v.enrolled], speed) for v, speed in wanted)
    found = {}
    with progress("profiles", len(wanted)) as advance:
        each = parallel_map(team, _embed_at_speed, (embedder, front_end), items)
        for (voice, speed), vectors in zip(wanted, each, strict=True):
            found[voice.name, speed] = vectors.astype(np.float32)
            advance(1)
    return found


def _embed_at_speed(model: tuple[Embedder, FrontEnd], item: tuple[list[Array], float]) -> Array:
    prepare_process()
    (embedder, front_end), (clips, speed) = model, item
    return embed(embedder, front_end, (at_speed(clip, speed) for clip in clips))
