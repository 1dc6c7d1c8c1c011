// Puts picks that were made out of turn into the order of their keys.
#pragma once
#include "task.cuh"

// Merges WAYS runs a pass: a key's place is the number of higher keys in the runs that are merged with its own.
// It is called by `threads` threads, which meet in `sync`. The highest keys go to the task's output.
template <u32 WAYS, class Sync>
__device__ inline void write_in_order(const Task& task, Key* keys, Key* spare, u32 count, u32 thread, u32 threads,
                                      Sync sync) {
  for (u32 run = 1;; run *= WAYS) {
    const bool last = run > (count - 1) / WAYS;
    for (u32 at = thread; at < count; at += threads) {
      const Key key = keys[at];
      u32 places[WAYS], ends[WAYS], place = last ? 0 : at & ~(run * WAYS - 1), end = place;
#pragma unroll
      for (u32 way = 0; way < WAYS; ++way) {
        place -= places[way] = end;
        ends[way] = end = min(end + run, count);
      }
      for (u32 step = run; step; step /= 2) {
#pragma unroll
        for (u32 way = 0; way < WAYS; ++way) {
          const u32 further = places[way] + step;
          const Key probe = keys[min(further, ends[way]) - 1];
          if ((further <= ends[way]) & probe.above(key)) places[way] = further;
        }
      }
#pragma unroll
      for (u32 way = 0; way < WAYS; ++way) place += places[way];
      if (!last) store_whole(spare + place, key);
      if (last && place < task.count) task.write(place, key);
    }
    if (last) return;
    sync();
    Key* merged = spare;
    spare = keys;
    keys = merged;
  }
}
