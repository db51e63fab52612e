"""A pretrained model's files, as transformers saves them. Only JSON and safetensors are read."""

import math
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import safetensors

from hubbub.base.errors import HubbubError, missing_extra
from hubbub.base.files import read_json
from hubbub.base.fingerprint import digest, sampled
from hubbub.base.hub import fetched
from hubbub.formats.store import Record

Architecture = dict[str, Any]

FAMILIES = {"whisper": "Whisper", "wav2vec2": "Wav2Vec2", "hubert": "Hubert", "wavlm": "WavLM"}
"""By ``model_type``, how transformers' classes are named. XLS-R and MMS are wav2vec2."""

USUAL_FRAMES = 1000
"""A hub's CTC model was trained on long utterances."""

_DESCRIPTIONS = "config.json", "preprocessor_config.json", "processor_config.json"
_WEIGHTS = "model.safetensors", "model-*-of-*.safetensors"
_OLD_NAMES = {"weight_g": "parametrizations.weight.original0"}
_OLD_NAMES["weight_v"] = "parametrizations.weight.original1"
# Whatever else a repository's config says may name code, or other files, to be loaded.
_SHAPING = re.compile(
    "model_type|d_model|encoder_(layers|attention_heads|ffn_dim)|activation_function|num_mel_bins"
    "|max_source_positions|hidden_(size|act)|num_(hidden_layers|attention_heads|conv_pos_.*)"
    "|intermediate_size|layer_norm_eps|feat_extract_(norm|activation)|feat_proj_layer_norm"
    "|conv_(dim|stride|kernel|bias|pos_batch_norm)|do_stable_layer_norm|adapter_attn_dim"
    "|num_buckets|max_bucket_distance"
)


@dataclass(frozen=True)
class Pretrained:
    name: str
    architecture: Architecture
    """The keys of its config that shape the encoder, and how its audio is prepared."""
    ctc: bool
    """Whether it has a CTC layer straight on its encoder."""

    @classmethod
    def described(cls, name: str) -> Self:
        """Fetch and check the description, and not yet the weights."""
        library()
        folder = fetched(name, _DESCRIPTIONS)
        if not (folder / "config.json").exists():
            raise HubbubError(f"{name} has no config.json: name a model that transformers saved")
        config, audio, both = (json_in(folder, file) for file in _DESCRIPTIONS)
        if (family := config.get("model_type")) not in FAMILIES:
            raise HubbubError(
                f"{name} is a '{family}' model: use one of Whisper, wav2vec2, XLS-R, MMS, HuBERT "
                "or WavLM"
            )
        audio = both.get("feature_extractor", audio)
        own = {key: value for key, value in config.items() if _SHAPING.fullmatch(key)}
        try:
            own = {
                key: value
                for key, value in config_of(own).to_dict().items()
                if _SHAPING.fullmatch(key)
            }
        except Exception as error:  # transformers' checks share no narrower class
            cause = " ".join(str(error).split())[:200]
            raise HubbubError(
                f"the config.json of {name} cannot be used ({cause}): fetch it again"
            ) from None
        own["sampling_rate"] = audio.get("sampling_rate", 16000)
        own["do_normalize"] = audio.get("do_normalize", True)
        ctc = any(kind.endswith("ForCTC") for kind in config.get("architectures") or ())
        return cls(name, own, ctc and not config.get("add_adapter"))

    @cached_property
    def weight_files(self) -> list[Path]:
        folder = fetched(self.name, _WEIGHTS)
        if not (files := sorted(file for pattern in _WEIGHTS for file in folder.glob(pattern))):
            raise HubbubError(
                f"{self.name} has no model.safetensors, and other weights could run code: name a "
                "revision that has one (NAME@REVISION), or load the model in transformers and "
                "name the folder that save_pretrained writes"
            )
        return files

    @property
    def fingerprint(self) -> str:
        return digest([self.architecture, *map(sampled, self.weight_files)])

    def arrays(self) -> Record:
        """In float32: ``stem.*``, ``layers.N.*``, the last ``norm.*``, and any ``lm_head.*``."""
        found = {}
        for path in self.weight_files:
            try:
                with safetensors.safe_open(path, "pt") as file:
                    for key in list(file.keys()):
                        if name := self._renamed(key):
                            found[name] = file.get_tensor(key).float().numpy().copy()
            except safetensors.SafetensorError as error:
                raise HubbubError(f"{path} is damaged ({error}): fetch it again") from None
        return found

    def _renamed(self, key: str) -> str | None:
        family = self.architecture["model_type"]
        key = key.removeprefix("model." if family == "whisper" else f"{family}.")
        if key.startswith(("encoder.layers.", "lm_head.")):
            return key.removeprefix("encoder.")
        last = family == "whisper" or self.architecture["do_stable_layer_norm"]
        if last and key.startswith("encoder.layer_norm."):
            return key.removeprefix("encoder.layer_")
        if key.startswith(("encoder.", "feature_extractor.", "feature_projection.")):
            module, _, name = key.rpartition(".")
            return f"stem.{module}.{_OLD_NAMES.get(name, name)}"
        return None


def library() -> Any:
    try:
        import transformers
    except ImportError:
        raise missing_extra("pretrained", "a pretrained model") from None
    return transformers


def config_of(architecture: Architecture, **changes: Any) -> Any:
    """transformers' own config, with its defaults for what is not said."""
    kind = getattr(library(), FAMILIES[architecture["model_type"]] + "Config")
    return kind(**{k: v for k, v in (architecture | changes).items() if k != "model_type"})


def depth_of(architecture: Architecture) -> int:
    return architecture.get("encoder_layers") or architecture["num_hidden_layers"]


def width_of(architecture: Architecture) -> int:
    return architecture.get("d_model") or architecture["hidden_size"]


def shift_of(architecture: Architecture) -> int:
    return math.prod(architecture.get("conv_stride", (320,)))


def json_in(folder: Path, name: str) -> dict[str, Any]:
    """An object, which is empty if the model has no such file."""
    if not isinstance(found := read_json(folder / name) if (folder / name).exists() else {}, dict):
        raise HubbubError(f"{folder / name} is not a JSON object: fetch it again")
    return found
