// Layer normalisation.
#pragma once

#include "lanes.h"

// Of a row: what to subtract, and what to multiply by then.
struct Moments {
  float mean, scale;
};

KERNEL void normalise(const Real* x, const Real* weight, const Real* bias, float epsilon, Real* out,
                      Moments* moments, Size rows, Size width) {
  for (Size i = 0; i < rows; i++) {
    const Real* row = x + i * width;
    Floats total{}, squares{};
    along(width, [&](Size j, Size count) { total += load(row + j, count); });
    float mean = sum(total) / width;
    along(width, [&](Size j, Size count) {
      Floats centred = first(count, load(row + j, count) - mean, 0);
      squares += centred * centred;
    });
    moments[i] = {mean, 1 / std::sqrt(sum(squares) / width + epsilon)};
    if (i % 8 < 7 && i < rows - 1) continue;  // Eight rows' square roots overlap.
    for (Size done = i - i % 8; done <= i; done++)
      along(width, [&, of = moments[done], at = done * width](Size j, Size count) {
        Floats normal = (load(x + at + j, count) - of.mean) * of.scale;
        store(out + at + j, normal * load(weight + j, count) + load(bias + j, count), count);
      });
  }
}

KERNEL void normalise_backward(const Real* gradient, const Real* x, const Real* weight,
                               const Moments* moments, Real* to_x, float* to_weight, float* to_bias,
                               Size rows, Size width) {
  for (Size i = 0, at = 0; i < rows; i++, at += width) {
    Moments of = moments[i];
    auto normal = [&](Size j, Size count) {
      return (load(x + at + j, count) - of.mean) * of.scale;
    };
    Floats total{}, aligned{};
    along(width, [&](Size j, Size count) {
      Floats given = load(gradient + at + j, count), passed = given * load(weight + j, count);
      add_to(to_bias + j, given, count), add_to(to_weight + j, given * normal(j, count), count);
      total += passed, aligned += passed * normal(j, count);
    });
    float mean = sum(total) / width, slope = sum(aligned) / width;
    along(width, [&](Size j, Size count) {
      Floats passed = load(gradient + at + j, count) * load(weight + j, count);
      store(to_x + at + j, (passed - mean - slope * normal(j, count)) * of.scale, count);
    });
  }
}
