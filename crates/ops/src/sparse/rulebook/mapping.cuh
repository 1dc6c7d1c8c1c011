// Maps a position in one grid and a tap of the kernel to a position in the other grid. Mirrored in geometry.rs.
#pragma once
#include "common.cuh"

struct Axis {
  int kernel, stride, padding, dilation, size;
};

struct GridMapping {
  Axis axes[3];
  int divides;

  // Where a tap leads from a position, or -1.
  __device__ int step(int axis, int position, int tap) const {
    const Axis& a = axes[axis];
    const int shift = tap * a.dilation - a.padding;
    int to = divides ? position - shift : position * a.stride + shift;
    // The usual stride needs no division.
    if (divides && a.stride == 2) to = to & 1 ? -1 : to >> 1;
    if (divides && a.stride > 2) to = to % a.stride == 0 ? to / a.stride : -1;
    return (u32)to < (u32)a.size ? to : -1;
  }
};
