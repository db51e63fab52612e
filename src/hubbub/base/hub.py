"""Pretrained models: a folder of the user's, or a name on the Hugging Face hub."""

import re
from collections.abc import Sequence
from pathlib import Path

from hubbub.base.errors import HubbubError

_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\S+))?", re.ASCII)


def is_hub_name(name: str) -> bool:
    """Whether it is ``owner/model`` or ``owner/model@revision``, and no path that exists."""
    return bool(_NAME.fullmatch(name)) and not Path(name).exists()


def fetched(name: str, files: Sequence[str]) -> Path:
    """A folder with those of the files that the model has. The hub's client caches them."""
    if Path(name).is_dir():
        return Path(name)
    if not (match := _NAME.fullmatch(name)):
        raise HubbubError(
            f"{name} is neither a folder nor a hub's name: give one such as openai/whisper-base"
        )
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    disable_progress_bars()
    try:
        return Path(snapshot_download(match[1], revision=match[2], allow_patterns=list(files)))
    except (OSError, ValueError) as error:
        raise HubbubError(
            f"{name} is no folder here, and cannot be fetched ({str(error).splitlines()[0]}): "
            f"check the name, or run 'hf download {match[1]} --local-dir FOLDER' where there is a "
            "connection, and name that folder"
        ) from None
