// Attention over packed sentences. A head of a sentence is small enough to stay in the L1 cache.
#pragma once

#include "lanes.h"
#include "softmax.h"

// Queries, keys or values: a row per token, and a bias that has yet to be added.
struct Rows {
  Real* data;
  Size stride;
  float* bias;
};

struct Attention {
  Rows queries, keys, values;
  const Size *query_starts, *key_starts;  // of each sentence, and the end of the last
  Size sentences, heads, head_width, causal, threads;
};

// A small fp32 matrix. Its storage is padded to whole blocks, and no result depends on the padding.
class Small {
  Scratch scratch;

 public:
  static constexpr Size block_rows = 8;
  float* data;
  Size rows, columns, stride;

  float* operator[](Size row) const { return data + row * stride; }

  void shape(Size new_rows, Size new_columns) {
    rows = new_rows, columns = new_columns, stride = round_up(columns, std::max(lanes, block_rows));
    data = scratch.floats(round_up(rows, std::max(lanes, block_rows)) * stride);
  }

  void read(Rows from, Size top, Size bottom, Size left, Size width) {
    shape(bottom - top, width);
    along(width, [&](Size j, Size count) {
      Floats bias = from.bias ? load(from.bias + left + j, count) : Floats{};
      const Real* source = from.data + top * from.stride + left + j;
      for (float *to = data + j, *end = to + rows * stride; to < end; to += stride) {
        __builtin_prefetch(source + rows * from.stride, 0, 2);  // About the next sentence's.
        store(to, load(source, count) + bias), source += from.stride;
      }
    });
  }

  // As a gradient, which also adds to that of the bias, if there is one.
  void write(Rows to, Size top, Size left) const {
    along(columns, [&](Size j, Size count) {
      Floats total{};
      Real* target = to.data + top * to.stride + left + j;
      for (const float *from = data + j, *end = from + rows * stride; from < end; from += stride) {
        __builtin_prefetch(target + rows * to.stride, 1, 2);
        store(target, load(from), count), total += load(from), target += to.stride;
      }
      if (to.bias) add_to(to.bias + left + j, total, count);
    });
  }

  void transpose(const Small& other) {
    shape(other.columns, other.rows);
    for (Size i = 0; i < other.rows; i += lanes)
      for (Size j = 0; j < other.columns; j += lanes) {
        Floats square[lanes];
        for (Size n = 0; n < lanes; n++) square[n] = load(other[i + n] + j);
        turn(square);
        for (Size n = 0; n < lanes; n++) store((*this)[j + n] + i, square[n]);
      }
  }

  template <bool a_transposed = false>
  void multiply(const Small& a, const Small& b) {
    shape(a_transposed ? a.columns : a.rows, b.columns);
    Size down = a_transposed ? 1 : a.stride, along = a_transposed ? a.stride : 1;
    for (Size top = 0; top < rows; top += block_rows)
      for (Size j = 0; j < columns; j += lanes) {
        Floats sums[block_rows] = {};
        for (Size k = 0; k < b.rows; k++) {
          Floats factor = load(b[k] + j);
          for (Size i = 0; i < block_rows; i++)
            sums[i] += a.data[(top + i) * down + k * along] * factor;
        }
        for (Size i = 0; i < block_rows; i++) store((*this)[top + i] + j, sums[i]);
      }
  }
};

// One head of one sentence.
struct Head {
  Small queries, keys, values, weights, turned;
  Size query_top, key_top, left;
  float scale;

  void weigh(const Attention& all, Size sentence, Size head) {
    Size width = all.head_width;
    query_top = all.query_starts[sentence], key_top = all.key_starts[sentence], left = head * width;
    scale = 1 / std::sqrt(float(width));
    queries.read(all.queries, query_top, all.query_starts[sentence + 1], left, width);
    keys.read(all.keys, key_top, all.key_starts[sentence + 1], left, width);
    values.read(all.values, key_top, all.key_starts[sentence + 1], left, width);
    turned.transpose(keys);
    weights.multiply(queries, turned);
    softmax_rows(weights.data, weights.rows, weights.columns, weights.stride, scale, all.causal);
  }
};

KERNEL void attend(const Attention* all, const Rows* out) {
#pragma omp parallel for num_threads(all->threads)
  for (Size sentence = 0; sentence < all->sentences; sentence++) {
    thread_local Head head;
    thread_local Small mixed;
    for (Size number = 0; number < all->heads; number++) {
      head.weigh(*all, sentence, number);
      mixed.multiply(head.weights, head.values);
      mixed.write(*out, head.query_top, head.left);
    }
  }
}

// The weights are worked out again, which is as quick as fetching them from memory. Threads share
// out the heads, so that each bias's gradient is summed in one order.
KERNEL void attend_backward(const Attention* all, const Rows* from_out, const Rows* to_queries,
                            const Rows* to_keys, const Rows* to_values) {
#pragma omp parallel for num_threads(all->threads)
  for (Size number = 0; number < all->heads; number++) {
    thread_local Head head;
    thread_local Small out, logits, result;
    for (Size sentence = 0; sentence < all->sentences; sentence++) {
      head.weigh(*all, sentence, number);
      out.read(*from_out, head.query_top, head.query_top + head.queries.rows, head.left,
               all->head_width);
      result.multiply<true>(head.weights, out);
      result.write(*to_values, head.key_top, head.left);

      head.turned.transpose(head.values);
      logits.multiply(out, head.turned);
      for (Size i = 0; i < logits.rows; i++)
        softmax_backward(head.weights[i], logits[i], logits.columns, head.scale);
      result.multiply(logits, head.keys);
      result.write(*to_queries, head.query_top, head.left);
      result.multiply<true>(logits, head.queries);
      result.write(*to_keys, head.key_top, head.left);
    }
  }
}
