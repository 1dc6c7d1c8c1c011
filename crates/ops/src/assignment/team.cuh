// The blocks that share one problem, if TEAMS is 1. Each keeps its own copy of the solver's state and takes the same
// steps. They divide only the passes over the costs, and tell each other what they found on a board in global memory.
#pragma once
#include "common.cuh"

// A row's offer for a column, which would leave the row at `level`. `BID_BYTES` in cuda.rs is its size.
struct Bid {
  double level, amount;
  int column;
};
static_assert(sizeof(Bid) == 24, "");

struct Team {
  GridBarrier barrier;
  // A block may write to one board while another still reads the other.
  Bid *board, *next_board;

  __device__ int size() const { return TEAMS ? barrier.blocks : 1; }
  __device__ int rank() const { return TEAMS ? blockIdx.x % barrier.blocks : 0; }
  // This block's part of so many things.
  __device__ int begin(int count) const { return (i64)count * rank() / size(); }
  __device__ int end(int count) const { return (i64)count * (rank() + 1) / size(); }

  // Waits until all blocks have written to `board`, and gives it.
  __device__ const Bid* exchange() {
    barrier.sync();
    Bid* written = board;
    board = next_board, next_board = written;
    return written;
  }

  // A barrier after which each block has the other blocks' parts of `values` too.
  __device__ void share(double* values, int count) {
    __syncthreads();
    if (size() == 1) return;
    for (int at = begin(count) + threadIdx.x; at < end(count); at += blockDim.x) board[at].level = values[at];
    const Bid* written = exchange();
    for (int at = threadIdx.x; at < count; at += blockDim.x) values[at] = written[at].level;
    __syncthreads();
  }

  // A barrier that tells whether something holds for all threads of the team.
  __device__ bool all(bool holds) {
    holds = __syncthreads_and(holds);
    if (size() == 1) return holds;
    if (threadIdx.x == 0) board[rank()].column = holds;
    return __syncthreads_and(exchange()[threadIdx.x % size()].column);
  }
};
