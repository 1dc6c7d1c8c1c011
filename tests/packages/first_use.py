"""Each family, a file and a picture, from an installed polykern with nothing but its own dependencies beside it."""

import re
import sys
from pathlib import Path

import numpy as np

import polykern as pk

package = Path(pk.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").is_file()
assert (package / "_native.pyi").is_file()

line = np.arange(9, dtype=np.float32)[:, None] * np.float32([1, 0, 0])
samples = pk.fps(line, 3)
assert samples.tolist() == [0, 8, 4]
assert pk.knn(line, line[:1], 2).indices.tolist() == [[0, 1]]
assert pk.emd([[0.0], [100.0]], [[110.0], [10.0]]).assignment.tolist() == [1, 0]
assert abs(pk.rasterize([[2, 2], [12, 2], [2, 8]], 16, 16, mode="coverage").sum() - 30) < 1e-3
assert pk.match_boxes([[0, 0, 9, 9]], [[1, 0, 9, 9], [20, 20, 30, 30]], low=0.3, high=0.7).tolist() == [0, -1]
assert pk.scatter_add(pk.gather(line, [1, 2]), [0, 0], size=1).tolist() == [[3, 0, 0]]
rules = pk.sparse.rulebook([[0, 4], [0, 5]], [9], 3, submanifold=True)
assert pk.sparse.conv([[1.0], [2.0]], [[[100.0], [10.0], [1.0]]], rules).tolist() == [[12], [120]]

pk.write_points("line.ply", line)
assert np.array_equal(pk.read_points("line.ply"), line)
assert pk.plot.samples(line, samples)._repr_png_().startswith(b"\x89PNG")

if sys.platform == "linux":
    loaded = re.findall(r"/lib(cuda|nvrtc|X11|xcb|wayland|vulkan|EGL|GL)\b", Path("/proc/self/maps").read_text())
    assert not loaded, loaded
