"""How replicas are kept together."""

from typing import Any, Literal

from pydantic import Field

from hubbub.base.config import Settings
from hubbub.training.gossip import Exchange


class Sync(Settings):
    method: Literal["gossip", "allreduce"] = "gossip"
    """As `--sync`: `gossip` or `allreduce`."""
    exchange: Exchange = "parameters"
    """What gossip exchanges: `parameters`, `gradients` or `both`."""
    period: int = Field(default=2, ge=1)
    """A gossiping worker begins an exchange after this many steps."""
    timeout: float = Field(default=30, gt=0)
    """Seconds of silence, or ten times the longest item's, after which a worker counts as dead."""

    @property
    def identity(self) -> dict[str, Any]:
        """The settings that a stage's result depends on."""
        return self.model_dump(include={"method", "exchange", "period"})
