// The least score that one of a query's true neighbours can have.
//
// All lengths are in the cloud's frame. A row x is rounded to X, and a point's score for a query is Q.P - |P|^2 / 2,
// which is (|Q|^2 - |P - Q|^2) / 2. With D axes and g = (D + 16) 2^-22, there are three sources of error:
//
// 1. Rounding moves a row by at most 2^-11 |X| + 2^-25 sqrt(D), unless it is clamped. By the triangle inequality, a
//    distance changes by at most the moves of its two ends.
// 2. Tensor cores multiply float16 exactly. They add at least four products at a time to the sum so far, cutting each
//    term and the result to 24 bits or more of the largest one. So a sum that starts from s is off by at most
//    1.5 D 2^-23 (|s| + |P| |Q|), where a subnormal factor counts as 2^-14. Using g for the factor leaves room for the
//    rounding of the norms, and of the steps below.
// 3. The float32 distance by which neighbours are ranked is within a factor of 1 + g / 8 of the true one, give or take
//    2^-75 sqrt(D) before scaling for underflow, unless it overflows.
//
// Take any k points, the witnesses. Steps 2 and 1 bound their true distances. A neighbour ranks no later than the last
// of them, so step 3 bounds its true distance, and steps 1 and 2 its score. Throughout, |P| <= |Q| + |P - Q|, so that a
// far point does not loosen the bound of a near one.
#pragma once
#include "filter.cuh"

// `witnessed` is at least |Q|^2 - 2 score for k points. Both norms are squared. The result is NaN if there is no bound.
__device__ inline float least_score(float witnessed, float query_norm, float largest_norm, float scale, u32 dims) {
  const float g = (dims + 16) * 0x1p-22f, root = approximate_sqrt(dims);
  const float query = approximate_sqrt(query_norm), largest = approximate_sqrt(largest_norm);
  auto square = [](float value) { return value * value; };
  auto moves = [&](float point) { return 0x1.04p-11f * (query + point) + 0x1p-23f * root; };
  // The error of |Q|^2 - 2 score, for a sum that starts from the bias.
  auto error = [&](float point) { return g * square(query + point + 0x1p-13f); };

  // At a distance d, error(query + d) is at most 2 error(query) + 2 g d^2.
  const float roughly = approximate_sqrt((witnessed + 2 * error(query)) * (1 + 4 * g));
  const float witness = min(query + roughly, largest);
  const float to_witness = approximate_sqrt(witnessed + error(witness)) + moves(witness);
  const float to_neighbour = to_witness * (1 + g / 2) + 0x1p-73f * scale * root;
  const float farthest = (query + to_neighbour) * (1 + 0x1p-9f) + 0x1p-23f * root, neighbour = min(farthest, largest);
  const float score = (query_norm - square(to_neighbour + moves(neighbour))) / 2;
  // Nothing within `farthest` of the centre is clamped, and no squared distance up to 2^126 overflows.
  const bool holds = farthest < 0.99f * LARGEST_HALF && to_neighbour < 0x1p63f * scale;
  // The second scan's sums start from the bias less this result.
  return holds ? score - error(neighbour) / 2 - g * fabsf(score) : not_a_number<float>();
}
