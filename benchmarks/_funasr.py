"""FunASR 0.8.8's SOND, the peer and an oracle. Current releases no longer import it."""

import subprocess
import sys
import warnings
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any


def install(folder: Path) -> Path:
    if not (folder / "funasr").is_dir():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        subprocess.run([*pip, "--target", folder, "funasr==0.8.8"], check=True, stdout=sys.stderr)
    return folder


def build(folder: Path, config: dict[str, Any]) -> Any:
    """The model of a config, which takes features."""
    warnings.filterwarnings("ignore", module="funasr")
    if "funasr" not in sys.modules:  # its own __init__ would import all of its dependencies
        sys.modules["funasr"] = ModuleType("funasr")
        sys.modules["funasr"].__path__ = [str(folder / "funasr")]

    def part(module: str, kind: str, key: str, *arguments: Any) -> Any:
        if not config.get(key):
            return None
        made = getattr(import_module(f"funasr.{module}"), kind)
        return made(*arguments, **config.get(f"{key}_conf", {}))

    bins = config["input_size"] or config["frontend_conf"]["n_mels"]
    resnet = "ResNet34Diar" if config["encoder"] == "resnet34" else "ResNet34SpL2RegDiar"
    scorer = "DotScorer" if config["ci_scorer"] == "dot" else "CosScorer"
    normaliser = "GlobalMVN" if config["normalize"] == "global_mvn" else "UtteranceMVN"
    others = "models.encoder.opennmt_encoders"
    return import_module("funasr.models.e2e_diar_sond").DiarSondModel(
        vocab_size=len(config["token_list"]),
        token_list=config["token_list"],
        frontend=None,
        specaug=None,
        profileaug=None,
        normalize=part(f"layers.{config['normalize']}", normaliser, "normalize"),
        encoder=part("models.encoder.resnet34_encoder", resnet, "encoder", bins),
        speaker_encoder=part(f"{others}.conv_encoder", "ConvEncoder", "speaker_encoder"),
        ci_scorer=part(f"{others}.ci_scorers", scorer, "ci_scorer"),
        cd_scorer=part(f"{others}.self_attention_encoder", "SelfAttentionEncoder", "cd_scorer"),
        decoder=part(f"{others}.fsmn_encoder", "FsmnEncoder", "decoder"),
        onfly_shuffle_speaker=False,
        **config["model_conf"],
    )
