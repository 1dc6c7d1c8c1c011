"""Every layer of the drop-in."""

from .conv import *  # noqa: F403
from .modules import *  # noqa: F403
from .pool import *  # noqa: F403
from .tables import *  # noqa: F403
