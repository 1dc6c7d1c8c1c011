// Rows as packs of WIDTH values, each of which a thread moves with one instruction.
#pragma once
#include "common.cuh"

template <typename T>
struct alignas(sizeof(T) * WIDTH < 16 ? sizeof(T) * WIDTH : 16) Pack {
  T at[WIDTH];
};

using Values = Pack<Feature>;
using Sums = Pack<Sum<Feature>>;

// `Values` as plain bits, which the compiler keeps whole in registers.
template <int BYTES> struct WordOf;
template <> struct WordOf<1> { using Type = u8; };
template <> struct WordOf<2> { using Type = u16; };
template <> struct WordOf<4> { using Type = u32; };
template <> struct WordOf<8> { using Type = uint2; };
template <> struct WordOf<16> { using Type = uint4; };
using Word = WordOf<sizeof(Values)>::Type;

__device__ inline Values unpacked(Word word) {
  Values values;
  memcpy(&values, &word, sizeof(Word));
  return values;
}

__device__ inline Values load(const Values* from) { return unpacked(*(const Word*)from); }

__device__ inline void store(Values* to, Values values) {
  Word word;
  memcpy(&word, &values, sizeof(Word));
  *(Word*)to = word;
}

#define FOR_EACH_VALUE(i) _Pragma("unroll") for (int i = 0; i < WIDTH; ++i)

__device__ inline Sums widened(Values values) {
  Sums sums;
  FOR_EACH_VALUE(i) sums.at[i] = widen(values.at[i]);
  return sums;
}

// The terms are `Values` or `Sums`.
template <typename T>
__device__ inline void add(Sums& sums, Pack<T> terms) {
  FOR_EACH_VALUE(i) sums.at[i] += widen(terms.at[i]);
}

__device__ inline Sums scaled(Sums sums, Sum<Feature> weight) {
  FOR_EACH_VALUE(i) sums.at[i] *= weight;
  return sums;
}

__device__ inline Values rounded(Sums sums) {
  Values values;
  FOR_EACH_VALUE(i) values.at[i] = narrow<Feature>(sums.at[i]);
  return values;
}

// The mean of `count` terms, from their sum and its error.
template <typename Real>
__device__ inline Real mean_of(Real sum, Real error, Real count) {
  const Real quotient = sum / count, correction = (fma(-quotient, count, sum) + error) / count;
  return correction != correction ? quotient : quotient + correction;
}

// That of integers is rounded down.
__device__ inline i64 mean_of(i64 sum, i64, i64 count) {
  const i64 quotient = sum / count;
  return quotient - (quotient * count > sum);
}

// Sums whose error does not grow with their length: the rounded values, and what rounding has left out of them.
// The steps are those of sums.rs.
struct AccurateSums {
  Sums values = {}, errors = {};

  __device__ void add(int i, Sum<Feature> term) {
    const Sum<Feature> sum = values.at[i], rounded = sum + term, from_term = rounded - sum;
    Sum<Feature> lost = ((sum - (rounded - from_term)) + (term - from_term)) + errors.at[i];
    lost = lost != lost ? 0 : lost;
    values.at[i] = rounded + lost;
    errors.at[i] = lost - (values.at[i] - rounded);
  }

  __device__ void merge(const AccurateSums& later) {
    // The error of an infinite sum is NaN, which must not spread to it.
    FOR_EACH_VALUE(i) {
      const Sum<Feature> error = later.errors.at[i];
      add(i, later.values.at[i]), add(i, error != error ? 0 : error);
    }
  }

  __device__ void divide(Sum<Feature> count) {
    FOR_EACH_VALUE(i) values.at[i] = mean_of(values.at[i], errors.at[i], count);
  }
};

// The largest or the LOWEST values so far, and the rows that they came from. The first of equals wins, and NaN beats any
// number.
template <bool LOWEST>
struct Extremes {
  Sums values;
  Pack<int> winners;

  __device__ Extremes() {
    FOR_EACH_VALUE(i) values.at[i] = 0, winners.at[i] = -1;
  }

  __device__ void offer(int i, Sum<Feature> value, int row) {
    const bool is_no_better = LOWEST ? value >= values.at[i] : value <= values.at[i];
    if (winners.at[i] < 0 || (!is_no_better && values.at[i] == values.at[i])) {
      values.at[i] = value;
      winners.at[i] = row;
    }
  }

  template <bool>
  __device__ void take(Values offered, int row) { FOR_EACH_VALUE(i) offer(i, widen(offered.at[i]), row); }
  __device__ void merge(const Extremes& later) { FOR_EACH_VALUE(i) offer(i, later.values.at[i], later.winners.at[i]); }
};

using Maxima = Extremes<false>;

// A block covers `lanes` packs of `height` rows, and the grid's second axis the rest. Mirrored in tiling.rs.
struct Tiling {
  i64 packs;
  u32 lanes, height;

  __device__ i64 column() const { return (i64)blockIdx.y * lanes + threadIdx.x % lanes; }
  __device__ u32 line() const { return threadIdx.x / lanes; }
  // The first of `depth` rows, `height` apart, that this thread owns.
  __device__ i64 row(int depth = 1) const { return (i64)blockIdx.x * height * depth + line(); }
};
