"""A pretrained model cut in two: a frozen front end, and a network that can be trained."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch

from hubbub.asr.models import transformer
from hubbub.asr.models.encoder import Encoder
from hubbub.asr.models.encoder_head import EncoderHead
from hubbub.asr.models.pretrained import Architecture, Pretrained, depth_of, json_in
from hubbub.base.errors import HubbubError
from hubbub.base.hub import fetched
from hubbub.base.words import is_tag
from hubbub.formats.store import Record, part, prefixed
from hubbub.hmm.phones import PhoneSet

_TOKENIZER = "vocab.json", "tokenizer_config.json"


@dataclass(frozen=True)
class Alphabet:
    """A CTC model's outputs."""

    phones: PhoneSet
    rows: list[int]
    """For each pdf, its row in the model's output layer."""
    upper: bool

    @classmethod
    def of(cls, name: str) -> Self:
        folder = fetched(name, _TOKENIZER)
        tokens, config = (json_in(folder, file) for file in _TOKENIZER)
        if isinstance(nested := tokens.get(config.get("target_lang", "")), dict):  # as MMS has it
            tokens = nested
        named = config.get("pad_token", "<pad>"), config.get("word_delimiter_token") or "|"
        marks = [mark["content"] if isinstance(mark, dict) else mark for mark in named]
        if not all(isinstance(tokens.get(mark), int) for mark in marks):
            raise HubbubError(
                f"the vocab.json of {name} lacks the blank '{marks[0]}' or the word delimiter "
                f"'{marks[1]}': use a CTC model of letters, or train on this one with --encoder"
            )
        letters = [t for t in tokens if t not in marks and not is_tag(t) and t.split() == [t]]
        by_name: dict[str, int] = {}
        for letter in sorted(letters, key=str.isupper):
            plain = unicodedata.normalize("NFC", letter.lower())
            by_name[letter if plain in by_name else plain] = tokens[letter]
        phones = PhoneSet.of({name: {(name,): 1.0} for name in by_name})
        rows = [*(tokens[mark] for mark in marks), *(by_name[name] for name in phones.bases[1:])]
        return cls(phones, rows, "".join(letters).isupper() and not config.get("do_lower_case"))


def usual_taps(architecture: Architecture, top: bool) -> list[int]:
    """Three layers, which the head learns to mix. Unless the ``top`` is needed, a model that was
    not trained on many languages' text is read lower down, where it is still about sounds.
    """
    depth = depth_of(architecture)
    whole = top or architecture["model_type"] == "whisper"
    shares = (1 / 3, 2 / 3, 1) if whole else (1 / 4, 1 / 2, 3 / 4)
    return sorted({max(round(depth * share), 1) for share in shares})


@dataclass(frozen=True)
class Assembly:
    pretrained: Pretrained
    taps: list[int]
    """The layers that the head reads. The encoder ends with the last."""
    tuned: int = 0
    """How many of its upper layers belong to the network."""

    @property
    def cached(self) -> list[int]:
        frozen = self.taps[-1] - self.tuned
        return [*(tap for tap in self.taps if tap < frozen), frozen]

    def front_end(self) -> Encoder:
        source = self.pretrained
        front_end = Encoder.of(source.name, source.architecture, self.cached, self._arrays)
        self._checked(front_end.module)
        return front_end

    def network(
        self, pdfs: int, layers: int, width: int, seed: int, alphabet: Alphabet | None = None
    ) -> EncoderHead:
        """With an ``alphabet``, it begins with the very outputs of the model's own CTC layer."""
        arrays, frozen = self._arrays, self.cached[-1]
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            network = EncoderHead(
                architecture=self.pretrained.architecture, cached=len(self.cached),
                tuned=self.tuned, taps=[tap - frozen for tap in self.taps if tap > frozen],
                remembered=len(arrays.get("places", ())), pdfs=pdfs, layers=layers, width=width,
                direct=bool(alphabet),
            )  # fmt: skip

        def load() -> None:
            given = prefixed("upper.", transformer.run_of_layers(arrays, frozen, self.tuned))
            if alphabet:
                weight = np.pad(arrays["lm_head.weight"][alphabet.rows], ((0, 0), (0, width)))
                given |= {
                    "output.weight": weight,
                    "output.bias": arrays["lm_head.bias"][alphabet.rows],
                }
                given |= prefixed("norm.", part(arrays, "norm."))
            taken = ("upper.", "norm.", "output.") if alphabet else "upper."
            state = {
                k: torch.from_numpy(given[k]) for k in network.state_dict() if k.startswith(taken)
            }
            network.load_state_dict(state, strict=False)

        self._checked(load)
        return network

    @cached_property
    def _arrays(self) -> Record:
        architecture, arrays = self.pretrained.architecture, self.pretrained.arrays()
        if architecture["model_type"] == "whisper":
            self._checked(lambda: arrays.update(transformer.memory_of(architecture, arrays)))
        return arrays

    def _checked(self, load: Callable[[], object]) -> None:
        try:
            load()
        except (KeyError, IndexError, RuntimeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else "their shapes differ"
            raise HubbubError(
                f"the weights of {self.pretrained.name} do not fit its config.json ({cause}): "
                "fetch the model again"
            ) from error
