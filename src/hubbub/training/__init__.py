"""The optimiser step, checkpoints, the run folder and the drivers that spread work."""

from typing import TYPE_CHECKING

from hubbub.base.lazy import lazy_names

if TYPE_CHECKING:
    from hubbub.training.modules import train_module

__all__ = ["train_module"]
__getattr__ = lazy_names(__name__, {"train_module": "modules"})
