"""How much trouble a run puts up with."""

from pydantic import Field

from hubbub.base.config import Settings
from hubbub.base.errors import HubbubError

_STARTING = 10


class Faults(Settings):
    timeout: float = Field(default=30, ge=0.1, le=86400)
    """Seconds of silence after which a worker is replaced. Starting may take ten times as long."""
    restarts: int = Field(default=6, ge=0)
    """The run stops when so many more workers than it has are lost with no work done between."""
    checkpoint_seconds: float = Field(default=60, ge=0)
    """Seconds between checkpoints within an epoch. They are spaced further if writing is slow."""

    @property
    def starting_timeout(self) -> float:
        return _STARTING * self.timeout


class WorkersLost(HubbubError):
    """The team cannot go on. What it has done so far is sound, and worth a checkpoint."""
