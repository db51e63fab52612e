"""From what a user calls a model to its folder."""

from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.guard import protect
from hubbub.base.hub import is_hub_name
from hubbub.formats.run_files import own_files, warn_if_outdated


def is_pretrained(path: Path) -> bool:
    """Whether it names a model of transformers. A misspelt run beside others is not sent out."""
    return (path / "config.json").exists() or (is_hub_name(str(path)) and not path.parent.is_dir())


def model_folder(path: Path) -> Path:
    protect(*own_files(path))
    for folder in (path, path / "model"):
        if (folder / "model.json").exists():
            warn_if_outdated(path)
            return folder
    if is_pretrained(path):
        from hubbub.asr.decoding.ctc_models import converted

        return converted(str(path))
    if (path / "run.json").exists():
        meanwhile = f", or use {path / 'ce'} meanwhile" if (path / "ce").is_dir() else ""
        raise HubbubError(f"{path} has not finished: give its training command again{meanwhile}")
    cause = "holds no model" if path.exists() else "does not exist"
    raise HubbubError(f"{path} {cause}: name the folder that 'hubbub asr train' wrote")
