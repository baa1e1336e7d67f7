"""What a defence is."""

from abc import abstractmethod

from cabinbench.core.protocols import Clip
from cabinbench.core.settings import Settings


class Defence(Settings):
    """Its fields are its settings, as a SPEC gives them."""

    @abstractmethod
    def describe(self) -> str:
        """A sentence for readers who don't know it."""

    @abstractmethod
    def __call__(self, clip: Clip) -> Clip:
        """A new clip, and the same one each time."""
