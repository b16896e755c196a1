// Vectors of floats as wide as this CPU's, in the vector extension of GCC and Clang.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#ifndef LANES
#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
#endif

#if defined(__AVX512BF16__) && LANES == 16
#define BF16_INSTRUCTIONS
#include <immintrin.h>
#endif

// All else is hidden, or builds for different types would share their static data.
#define KERNEL extern "C" __attribute__((visibility("default")))

using Size = int64_t;
constexpr Size lanes = LANES;

using Floats = float __attribute__((vector_size(4 * LANES)));
using Ints = int32_t __attribute__((vector_size(4 * LANES)));
using Words = uint32_t __attribute__((vector_size(4 * LANES)));
using Halves = uint16_t __attribute__((vector_size(2 * LANES)));

// Tensors hold `Real`s. Arithmetic is always in fp32.
#ifdef BF16
using Real = uint16_t;
#else
using Real = float;
#endif

inline Size round_up(Size count, Size multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

inline Floats splat(float value) { return value - Floats{}; }

inline Ints lane_numbers() {
  Ints numbers{};
  for (int lane = 0; lane < lanes; lane++) numbers[lane] = lane;
  return numbers;
}

// Loads and stores stop after `count` numbers, and a short load is filled with zeros.
template <class Vector, class Number>
__attribute__((noinline)) Vector load_some(const Number* from, Size count) {
  Vector some{};
  for (Size lane = 0; lane < count; lane++) some[lane] = from[lane];
  return some;
}

template <class Vector, class Number>
__attribute__((noinline)) void store_some(Number* to, Vector some, Size count) {
  for (Size lane = 0; lane < count; lane++) to[lane] = some[lane];
}

template <class Vector, class Number>
inline Vector load_as(const Number* from, Size count) {
  typedef Vector Unaligned __attribute__((aligned(sizeof(Number))));
  if (__builtin_expect(count < lanes, 0)) return load_some<Vector>(from, count);
  return *reinterpret_cast<const Unaligned*>(from);
}

template <class Vector, class Number>
inline void store_as(Number* to, Vector values, Size count) {
  typedef Vector Unaligned __attribute__((aligned(sizeof(Number))));
  if (__builtin_expect(count < lanes, 0)) return store_some(to, values, count);
  *reinterpret_cast<Unaligned*>(to) = values;
}

inline Floats load(const float* from, Size count = lanes) { return load_as<Floats>(from, count); }
inline void store(float* to, Floats values, Size count = lanes) { store_as(to, values, count); }

inline void add_to(float* total, Floats values, Size count) {
  store(total, load(total, count) + values, count);
}

inline Words extend(Halves halves) {
  Words words;
  for (int lane = 0; lane < lanes; lane++) words[lane] = halves[lane];
  return words;
}

// A bf16 is the upper half of a float.
inline Floats load(const uint16_t* from, Size count = lanes) {
  return (Floats)(extend(load_as<Halves>(from, count)) << 16);
}

inline void store(uint16_t* to, Floats values, Size count = lanes) {
#ifdef BF16_INSTRUCTIONS
  store_as(to, (Halves)_mm512_cvtneps_pbh(values), count);
#else
  Words bits = (Words)values, to_nearest_even = bits + 0x7fff + (bits >> 16 & 1);
  bits = values == values ? to_nearest_even : bits | 0x400000;
  store_as(to, __builtin_convertvector(bits >> 16, Halves), count);
#endif
}

// Call `step(j, count)` for each vector of a row. Only for the last can `count` be below `lanes`.
template <class Step>
inline void along(Size width, Step step) {
  Size j = 0;
  for (; j + lanes <= width; j += lanes) step(j, lanes);
  if (j < width) step(j, width - j);
}

// `values`, with `otherwise` in the lanes from `count` on.
inline Floats first(Size count, Floats values, float otherwise) {
  return lane_numbers() < int32_t(count) ? values : splat(otherwise);
}

inline Floats larger(Floats a, Floats b) { return a > b ? a : b; }

constexpr auto each_lane = std::make_index_sequence<lanes>{};

// Runs of `span` lanes from `a` and `b` in turn: of each, those that begin at `offset`, and so on.
template <Size span, Size offset, size_t... lane>
inline Floats blend(Floats a, Floats b, std::index_sequence<lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, ((lane & span ? lanes - span : 0) + lane + offset)...);
#else
  return __builtin_shuffle(a, b, Ints{int((lane & span ? lanes - span : 0) + lane + offset)...});
#endif
}

template <Size span = lanes / 2, class Join>
inline float fold(Floats values, Join join) {
  Floats partners = blend<span, span>(values, values, each_lane);
  if constexpr (span == 1) return join(values, partners)[0];
  else return fold<span / 2>(join(values, partners), join);
}

inline float sum(Floats values) {
  return fold(values, [](Floats a, Floats b) { return a + b; });
}

inline float largest(Floats values) { return fold(values, larger); }

// Transpose a square of vectors, by swapping ever smaller blocks across its diagonal.
template <Size span = lanes / 2>
inline void turn(Floats (&square)[lanes]) {
#pragma GCC unroll 16
  for (int row = 0; row < lanes; row++) {
    if (row & span) continue;
    Floats upper = square[row], lower = square[row + span];
    square[row] = blend<span, 0>(upper, lower, each_lane);
    square[row + span] = blend<span, span>(upper, lower, each_lane);
  }
  if constexpr (span > 1) turn<span / 2>(square);
}

// For x <= 0: 2^n times a Taylor series in the remainder, to fp32's precision. NaN stays NaN.
inline Floats exp(Floats x) {
  const float rounder = 12582912;  // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
  Floats shifted = x * float(M_LOG2E) + rounder, n = shifted - rounder;
  Floats rest = x - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2 in two parts
  Floats series = splat(1.f / 720);
  for (float term : {1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f, 1.f})
    series = series * rest + term;
  return x < -80.f ? Floats{} : series * (Floats)(((Words)shifted + 127) << 23);
}

// Memory that a thread keeps from call to call.
class Scratch {
  std::vector<Floats> vectors;

 public:
  float* floats(Size count) {
    if (Size(vectors.size()) * lanes < count) vectors.resize(count / lanes + 1);
    return reinterpret_cast<float*>(vectors.data());
  }
};
