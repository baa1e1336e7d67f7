"""What a defence is."""

from abc import abstractmethod

from cabinbench.attacks.configurable import Configurable
from cabinbench.core.protocols import Clip


class Defence(Configurable):
    """A change that is made to every clip before the engine sees it."""

    @abstractmethod
    def __call__(self, clip: Clip) -> Clip:
        """A new clip of the same shape, and the same one each time."""
