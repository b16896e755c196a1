// Softmaxes: over a sentence for attention, and over the vocabulary for scores and the loss.
#pragma once

#include "lanes.h"

template <class Number>
inline float peak(const Number* row, Size count) {
  Floats most = splat(-INFINITY), more = most;  // Two, so that neither waits for itself.
  Size j = 0;
  for (; j + 2 * lanes <= count; j += 2 * lanes)
    most = larger(most, load(row + j)), more = larger(more, load(row + j + lanes));
  for (; j < count; j += lanes)
    most = larger(most, first(count - j, load(row + j, count - j), -INFINITY));
  return largest(larger(most, more));
}

// In place. A stage at a time over all rows, so that the CPU overlaps their short chains.
inline void softmax_rows(float* data, Size rows, Size columns, Size stride, float scale,
                         bool causal) {
  thread_local Scratch scratch;
  float* per_row = scratch.floats(rows);
  for (Size i = 0; i < rows; i++) {
    Floats most = splat(-INFINITY);
    for (Size j = 0, seen = causal ? i + 1 : columns; j < columns; j += lanes) {
      Floats logits = first(seen - j, load(data + i * stride + j), -INFINITY);
      store(data + i * stride + j, logits), most = larger(most, logits);
    }
    per_row[i] = largest(most);
  }
  for (Size i = 0; i < rows; i++)
    for (Size j = 0; j < columns; j += lanes)
      store(data + i * stride + j, exp((load(data + i * stride + j) - per_row[i]) * scale));
  for (float* row = data; row < data + rows * stride; row += stride) {
    Floats total{};
    for (Size j = 0; j < columns; j += lanes) total += load(row + j);
    float share = 1 / sum(total);
    for (Size j = 0; j < columns; j += lanes) store(row + j, load(row + j) * share);
  }
}

// Turn the gradient of one row's weights into that of its unscaled logits.
inline void softmax_backward(const float* weights, float* gradient, Size count, float scale) {
  Floats products{};
  for (Size j = 0; j < count; j += lanes)
    products += first(count - j, load(weights + j) * load(gradient + j), 0);
  float mean = sum(products);
  for (Size j = 0; j < count; j += lanes)
    store(gradient + j, load(weights + j) * (load(gradient + j) - mean) * scale);
}

// The sum of exp(logit - top), whose terms go to `terms`.
inline float exponentiate(const Real* logits, Size size, float top, float* terms) {
  Size whole = size - size % lanes;
  for (Size j = 0; j < whole; j += lanes) store(terms + j, exp(load(logits + j) - top));
  store(terms + whole, first(size - whole, exp(load(logits + whole, size - whole) - top), 0));
  double total = 0;  // Of short runs, since a float would drop the small terms of a long one.
  for (Size start = 0; start < size; start += 32 * lanes) {
    Floats run{};
    for (Size j = start; j < std::min(size, start + 32 * lanes); j += lanes) run += load(terms + j);
    total += sum(run);
  }
  return total;
}

KERNEL void log_normalisers(const Real* logits, Size rows, Size size, float* out, Size threads) {
#pragma omp parallel for num_threads(threads)
  for (Size i = 0; i < rows; i++) {
    thread_local Scratch scratch;
    float top = peak(logits + i * size, size);
    out[i] =
        top + std::log(exponentiate(logits + i * size, size, top, scratch.floats(size + lanes)));
  }
}

// Overwrite the logits with the gradient of the weighted, label-smoothed loss.
KERNEL void smoothed_errors(Real* logits, Size rows, Size size, const Size* targets,
                            const float* weights, float to_each, float to_target,
                            float* log_normalisers, Size threads) {
#pragma omp parallel for num_threads(threads)
  for (Size i = 0; i < rows; i++) {
    thread_local Scratch scratch;
    Real* row = logits + i * size;
    float* terms = scratch.floats(size + lanes);
    float top = peak(row, size), total = exponentiate(row, size, top, terms);
    log_normalisers[i] = top + std::log(total);
    terms[targets[i]] -= to_target * total;
    float factor = weights[i] / total, offset = weights[i] * to_each;
    for (Size j = 0; j < size; j += lanes)
      store(row + j, load(terms + j) * factor - offset, size - j);
  }
}
