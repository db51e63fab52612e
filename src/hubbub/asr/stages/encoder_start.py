"""Training that starts from a pretrained encoder, or from a CTC model with its letters."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from hubbub.asr.data.examples import usual_frames
from hubbub.asr.lang.alphabets import any_words
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.assembly import Alphabet, Assembly, usual_taps
from hubbub.asr.models.encoder import Encoder
from hubbub.asr.models.front_ends import FrontEnd
from hubbub.asr.models.kinds import trainable
from hubbub.asr.models.network import Network
from hubbub.asr.models.pretrained import USUAL_FRAMES, Pretrained, depth_of
from hubbub.asr.settings import TrainSettings
from hubbub.asr.stages.context import StageContext, Stream
from hubbub.asr.stages.ctc import crowded
from hubbub.asr.stages.encoder_size import EncoderSize
from hubbub.asr.stages.start import ADAPTING_RATE, Start, with_phones
from hubbub.base.config import resolved
from hubbub.base.errors import HubbubError
from hubbub.base.skips import Skip
from hubbub.features.transform import InputTransform
from hubbub.hmm.system import HmmSystem

_CALIBRATED_ON = 40  # utterances


class EncoderStart(Start):
    stage, ctc = "encoder", True

    def __init__(self, pretrained: Pretrained, keeps_letters: bool = False) -> None:
        self._pretrained, self._cut = pretrained, cache(self._cut_at)
        self._alphabet = Alphabet.of(pretrained.name) if keeps_letters else None
        if alphabet := self._alphabet:
            dictionary, self.graph = any_words(HmmSystem.for_ctc(alphabet.phones), alphabet.upper)
            self.words = dictionary, alphabet.phones

    @property
    def inputs(self) -> dict[str, Any]:
        return {"--init" if self._alphabet else "--encoder": self._pretrained.fingerprint}

    def constrained(self, settings: TrainSettings, gpu: bool) -> TrainSettings:
        name, architecture = self._pretrained.name, self._pretrained.architecture
        taps = settings.encoder.layers or usual_taps(architecture, bool(self._alphabet))
        rate, depth = architecture["sampling_rate"], depth_of(architecture)
        if taps[-1] > depth or (self._alphabet and taps[-1] < depth):
            cure = f"end with {depth}" if self._alphabet else f"give 1 to {depth}"
            raise HubbubError(f"encoder.layers does not fit {name}, which has {depth}: {cure}")
        if (settings.encoder.tuned or 0) > taps[-1]:
            raise HubbubError(f"encoder.tuned is too many: {taps[-1]} layers of {name} are used")
        if settings.features.sample_rate not in (None, rate):
            raise HubbubError(f"{name} takes audio at {rate} Hz: leave out features.sample_rate")
        defaults: dict[str, Any] = {"features.sample_rate": rate, "encoder.layers": taps}
        defaults["encoder.tuned"] = 2 * taps[-1] // 3 if gpu else 0
        return resolved(settings, defaults | ({"ce.rate": ADAPTING_RATE} if self._alphabet else {}))

    def encoder_size(self, settings: TrainSettings) -> EncoderSize:
        return EncoderSize(self._pretrained.architecture, self._assembly(settings).cached)

    def front_end(self, settings: TrainSettings) -> Encoder:
        return self._assembly(settings).front_end()

    def align(
        self, ctx: StageContext, front_end: FrontEnd, path: Path
    ) -> tuple[AcousticModel, list[Skip]]:
        """CTC needs no alignments."""
        assert isinstance(front_end, Encoder)
        sizes, rng, phones = ctx.settings.network, ctx.rng(Stream.WEIGHTS), ctx.language.phones
        system = HmmSystem.for_ctc(self._alphabet.phones if self._alphabet else phones)
        network = self._assembly(ctx.settings).network(
            system.pdfs, sizes.layers, sizes.width, int(rng.integers(2**31)), self._alphabet
        )
        chosen = rng.permutation(len(ctx.train))[:_CALIBRATED_ON]
        network.calibrate([ctx.feats(ctx.train[index]) for index in chosen])
        model = AcousticModel(
            front_end, InputTransform.identity(front_end.width), system, network.trained(),
            np.zeros(system.pdfs, np.float32), usual_frames(ctx.train),
        )  # fmt: skip
        if self._alphabet:
            model = replace(model, usual_frames=max(model.usual_frames, USUAL_FRAMES))
        return with_phones(model, phones), crowded(ctx.train + ctx.held_out, ctx.language)

    def network(self, ctx: StageContext, model: AcousticModel) -> Network:
        return trainable(model.network)

    def _assembly(self, settings: TrainSettings) -> Assembly:
        return self._cut(settings.encoder.layers, settings.encoder.tuned)

    def _cut_at(self, taps: tuple[int, ...], tuned: int) -> Assembly:
        return Assembly(self._pretrained, list(taps), tuned)
