// The matching rule and the outputs, laid out as `Rule` and `Outputs` are in Rust.
#pragma once
#include "batch.cuh"

constexpr int BACKGROUND = -1, IGNORED = -2;
constexpr int NO_INDEX = 0x7fffffff;
constexpr int MAX_THRESHOLDS = 31;

enum Rescue : int { NO_RESCUE, KEEP, CLAIM, FORCE };

struct Rule {
  Real thresholds[MAX_THRESHOLDS];
  Real cutoff;  // overlaps below this cannot change an anchor's label
  Real floor;
  Real crowd_threshold;
  int outcomes[MAX_THRESHOLDS + 1];  // of each band: 0 for a match, BACKGROUND or IGNORED
  int outcome_of_zero;
  int threshold_count;
  int rescue;
  int rescue_zero_overlap;
};

struct Outputs {
  i64* matches;
  Real* quality;  // null unless asked for
  i64* best;      // null unless asked for
};

// Starts each kernel: they are launched early, so that one's start overlaps another's end.
__device__ inline void take_turn() {
  release_next_kernel();
  wait_for_previous_kernel();
}

// Turns each proposal's best ground truth into its match.
template <int N>
__device__ inline void apply_thresholds(const Rule& rule, const Real (&quality)[N], const int (&best)[N],
                                        int (&match)[N]) {
#pragma unroll
  for (int i = 0; i < N; i++) match[i] = rule.outcomes[0];
#pragma unroll 1
  for (int t = 0; t < rule.threshold_count; t++) {
#pragma unroll
    for (int i = 0; i < N; i++)
      if (quality[i] >= rule.thresholds[t]) match[i] = rule.outcomes[t + 1];
  }
#pragma unroll
  for (int i = 0; i < N; i++)
    if (match[i] == 0) match[i] = best[i];
}

// Whether a ground truth with this highest quality rescues anyone.
__device__ inline bool rescues(const Rule& rule, Real highest) {
  return highest >= rule.floor && (highest != 0 || rule.rescue_zero_overlap);
}

struct Verdict {
  int match;
  Real quality;
  int best;
};

// Stores `verdict(i)` at `first + 32 * i`, within the `remaining` proposals of the image.
template <int N, typename Judge>
__device__ inline void store_all(const Outputs& out, i64 first, int remaining, Judge verdict) {
#pragma unroll
  for (int i = 0; i < N; i++)
    if (32 * i < remaining) (out.matches + first)[32 * i] = verdict(i).match;
  if (!out.quality && !out.best) return;
#pragma unroll
  for (int i = 0; i < N; i++) {
    if (out.quality && 32 * i < remaining) (out.quality + first)[32 * i] = verdict(i).quality;
    if (out.best && 32 * i < remaining) (out.best + first)[32 * i] = verdict(i).best;
  }
}
