// Attention from single tokens, which reads the cache where it lies.
#pragma once

#include "lanes.h"
#include "softmax.h"

// `cache` is [positions, slots, keys and values]. Each run of `group` queries shares one slot.
extern "C" void attend_cached(const Real* queries, Size query_stride, const Real* cache,
                              Size position_stride, Size slot_stride, const Size* slots,
                              const Size* lengths, Size count, Size group, Size heads,
                              Size head_width, Real* out, Size threads) {
  Size width = heads * head_width;
#pragma omp parallel for num_threads(threads)
  for (Size row = 0; row < count; row++) {
    thread_local Scratch scratch;
    const Real *query = queries + row * query_stride, *keys = cache + slots[row / group] * slot_stride;
    Size length = lengths[row / group], stride = round_up(length, lanes);
    float* weights = scratch.floats(heads * stride);
    for (Size position = 0; position < length; position++)
      for (Size head = 0; head < heads; head++) {
        const Real* key = keys + position * position_stride;
        Floats products{};
        for (Size j = head * head_width, end = j + head_width; j < end; j += lanes) {
          products += load(query + j, end - j) * load(key + j, end - j);
          __builtin_prefetch(key + width + j);
        }
        weights[head * stride + position] = sum(products);
      }
    softmax_rows(weights, heads, length, stride, 1 / std::sqrt(float(head_width)), false);
    for (Size head = 0; head < heads; head++)
      for (Size j = head * head_width, end = j + head_width; j < end; j += lanes) {
        Floats mixed{};
        for (Size position = 0; position < length; position++)
          mixed += weights[head * stride + position] *
                   load(keys + position * position_stride + width + j, end - j);
        store(out + row * width + j, mixed, end - j);
      }
  }
}
