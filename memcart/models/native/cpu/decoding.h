// Attention from single tokens, which reads the cache where it lies.
#pragma once

#include "lanes.h"
#include "softmax.h"

struct Cached {
  const Real* stored;  // [positions, slots, keys and values]
  Size position_stride, slot_stride;
  const Size *slots, *lengths;  // of each row
  Size rows, heads, head_width;
};

// Memory is what this waits for, so it fetches the next row's while it works on this one's.
// With a `fixed` head width, the loops over a head unroll.
template <Size fixed>
inline void attend_row(const Real* query, Cached cache, Size row, Real* out) {
  thread_local Scratch scratch;
  const Size head_width = fixed ? fixed : cache.head_width, width = cache.heads * head_width;
  const Size length = cache.lengths[row], stride = round_up(length, lanes);
  const Real* keys = cache.stored + cache.slots[row] * cache.slot_stride;
  const Real* next =
      cache.stored + cache.slots[std::min(row + 1, cache.rows - 1)] * cache.slot_stride;
  float* weights = scratch.floats(cache.heads * stride);

  for (Size position = 0; position < length; position++)
    for (Size head = 0; head < cache.heads; head++) {
      Size left = head * head_width, at = position * cache.position_stride + left;
      Floats products{};
      along(head_width, [&](Size j, Size count) {
        products += load(query + left + j, count) * load(keys + at + j, count);
        if (j % 16 == 0) __builtin_prefetch(next + at + j, 0, 2);
      });
      weights[head * stride + position] = sum(products);
    }
  softmax_rows(weights, cache.heads, length, stride, 1 / std::sqrt(float(head_width)), false);

  constexpr Size vectors = std::max<Size>(fixed / lanes, 1);
  for (Size head = 0; head < cache.heads; head++)
    for (Size j = 0; j < head_width; j += vectors * lanes) {
      Size left = head * head_width + j, count = fixed ? lanes : head_width - j;
      Floats mixed[vectors] = {};
      for (Size position = 0; position < length; position++)
        for (Size v = 0; v < vectors; v++) {
          Size at = position * cache.position_stride + width + left + v * lanes;
          mixed[v] += weights[head * stride + position] * load(keys + at, count);
          if (v * lanes % 16 == 0) __builtin_prefetch(next + at, 0, 2);
        }
      for (Size v = 0; v < vectors; v++) store(out + left + v * lanes, mixed[v], count);
    }
}

// Each run of `group` queries shares one row of the cache.
KERNEL void attend_cached(const Real* queries, Size query_stride, Size group, const Cached* cache,
                          Real* out, Size threads) {
  Size head_width = cache->head_width, width = cache->heads * head_width;
  auto attend = head_width == 32   ? attend_row<32>
                : head_width == 64 ? attend_row<64>
                                   : attend_row<0>;
#pragma omp parallel for num_threads(threads)
  for (Size i = 0; i < cache->rows * group; i++)
    attend(queries + i * query_stride, *cache, i / group, out + i * width);
}
