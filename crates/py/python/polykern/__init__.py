"""Fast, exact kernels for 3D and detection models, on CPU and GPU.

Every operation takes NumPy arrays, PyTorch tensors, CuPy arrays or lists, runs on their device, and answers in kind.
"""

from ._info import Info as Info
from ._info import info as info
from ._info import set_threads as set_threads
from ._native import __version__ as __version__
from ._rows import gather as gather
