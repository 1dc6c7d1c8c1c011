"""Features at the active sites of a grid, with the rulebooks that layers have built for those sites."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import sparse
from ._axes import per_axis
from ._sites import Sites, with_version


class SparseTensor:
    """Features at the active sites of a batch of grids.

    Tensors on the same sites share their rulebooks, so layers need no keys. If `coords` is changed in place, the next
    layer builds them anew.

    Args:
        features: `[N, C]`, a row for each site.
        coords: `[N, 1 + dims]`: distinct sites, as integers (batch, z, y, x).
        spatial_shape: The size of the grid along each of the `dims` axes.
        batch_size: The number of grids. `dense` needs it, and it spares global pooling a synchronisation.

    Example:
        >>> tensor = pk.nn.SparseTensor(torch.tensor([[5.0]]), torch.tensor([[0, 1, 0]]), (2, 2), batch_size=1)
        >>> tensor.dense()[0, 0].tolist()
        [[0.0, 0.0], [5.0, 0.0]]
    """

    def __init__(
        self, features: Tensor, coords: Tensor, spatial_shape: Sequence[int], batch_size: int | None = None
    ) -> None:
        shape = per_axis("spatial_shape", spatial_shape, None, 1)
        if not isinstance(coords, Tensor):
            raise TypeError(f"coords is a {type(coords).__name__}; give a torch tensor")
        if coords.ndim != 2 or coords.shape[1] != 1 + len(shape):
            raise ValueError(
                f"coords has shape {list(coords.shape)}; for spatial_shape {shape} give [N, {1 + len(shape)}], "
                "the batch index first"
            )
        self._sites = Sites(with_version(coords), shape, {}, None)
        self.features = self._checked(features)
        self.batch_size = batch_size

    @classmethod
    def from_dense(cls, dense: Tensor) -> SparseTensor:
        """Keeps the sites of a dense grid at which a channel is not zero. It synchronises.

        Args:
            dense: `[B, C, *spatial_shape]`.

        Returns:
            A tensor with those sites, in sorted order.

        Example:
            >>> pk.nn.SparseTensor.from_dense(torch.eye(3)[None, None])
            SparseTensor(3 sites in (3, 3), 1 channels of torch.float32)
        """
        features, coords = sparse.from_dense(dense)
        return cls(features, coords, dense.shape[2:], dense.shape[0])

    @property
    def coords(self) -> Tensor:
        return self._sites.coords

    @property
    def spatial_shape(self) -> tuple[int, ...]:
        return self._sites.shape

    def with_features(self, features: Tensor) -> SparseTensor:
        """Puts other features at the same sites.

        Args:
            features: `[N, C]`, with any number of channels.

        Returns:
            A new tensor, which shares this one's rulebooks.

        Example:
            >>> tensor = pk.nn.SparseTensor(torch.ones(1, 4), torch.tensor([[0, 1, 0]]), (2, 2), batch_size=1)
            >>> tensor.with_features(tensor.features[:, :2])
            SparseTensor(1 sites in (2, 2), 2 channels of torch.float32)
        """
        return self._at(self._sites, self._checked(features))

    def dense(self) -> Tensor:
        """Writes the features into a dense grid. The tensor needs a `batch_size`.

        Returns:
            `[B, C, *spatial_shape]`, with zeros at the inactive sites.

        Example:
            >>> tensor = pk.nn.SparseTensor(torch.ones(1, 4), torch.tensor([[0, 1, 0]]), (2, 2), batch_size=1)
            >>> tensor.dense().shape
            torch.Size([1, 4, 2, 2])
        """
        if self.batch_size is None:
            raise ValueError("batch_size is None; give it to SparseTensor, since the last items may have no sites")
        dense: Tensor = sparse.to_dense(self.features, self.coords, self.spatial_shape, self.batch_size)
        return dense

    def to(self, device: torch.device | str | int) -> SparseTensor:
        """Moves the features and the sites to a device. The rulebooks stay behind.

        Args:
            device: As for `Tensor.to`.

        Returns:
            A new tensor, or this one if it is already there.

        Example:
            >>> tensor = pk.nn.SparseTensor(torch.ones(1, 4), torch.tensor([[0, 1, 0]]), (2, 2), batch_size=1)
            >>> tensor.to("cpu") is tensor
            True
        """
        coords = self.coords.to(device)
        if coords is self.coords:
            return self
        return SparseTensor(self.features.to(device), coords, self.spatial_shape, self.batch_size)

    def cat(self, *others: SparseTensor) -> SparseTensor:
        """Joins the channels of several tensors, as a skip connection does.

        Args:
            *others: Tensors with the same sites.

        Returns:
            A tensor with this one's channels, and then those of the others.

        Example:
            >>> tensor = pk.nn.SparseTensor(torch.ones(1, 4), torch.tensor([[0, 1, 0]]), (2, 2), batch_size=1)
            >>> tensor.cat(tensor)
            SparseTensor(1 sites in (2, 2), 8 channels of torch.float32)
        """
        return self.with_features(torch.cat([self.features, *[self._aligned(other) for other in others]], 1))

    def __add__(self, other: SparseTensor) -> SparseTensor:
        return self.with_features(self.features + self._aligned(other))

    def __repr__(self) -> str:
        rows, channels = self.features.shape
        return f"SparseTensor({rows} sites in {self.spatial_shape}, {channels} channels of {self.features.dtype})"

    def _at(self, sites: Sites, features: Tensor) -> SparseTensor:
        moved = SparseTensor.__new__(SparseTensor)
        moved._sites, moved.features, moved.batch_size = sites, features, self.batch_size
        return moved

    def _checked(self, features: Tensor) -> Tensor:
        if not isinstance(features, Tensor):
            raise TypeError(f"features is a {type(features).__name__}; give a torch tensor")
        if features.ndim != 2 or features.shape[0] != self.coords.shape[0]:
            rows = self.coords.shape[0]
            raise ValueError(f"features has shape {list(features.shape)}; give [{rows}, C], a row for each site")
        return features

    def _aligned(self, other: SparseTensor) -> Tensor:
        if not isinstance(other, SparseTensor):
            raise TypeError(f"the other operand is a {type(other).__name__}; give a SparseTensor, or use with_features")
        # Comparing values synchronises with the GPU, but tensors of one network share their array.
        same = other.coords is self.coords or torch.equal(other.coords, self.coords)
        if not same or other.spatial_shape != self.spatial_shape:
            raise ValueError(f"{self} and {other} have different sites; return to the same ones by an inverse layer")
        return other.features
