// The library that library.py builds. Here are the kernels that work number by number.

#include "attention.h"
#include "decoding.h"
#include "lanes.h"
#include "multiply.h"
#include "norm.h"
#include "softmax.h"

// x = relu(x + bias)
KERNEL void rectify(Real* x, const float* bias, Size rows, Size width) {
  for (Real* row = x; row < x + rows * width; row += width)
    along(width, [&](Size j, Size count) {
      store(row + j, larger(Floats{}, load(row + j, count) + load(bias + j, count)), count);
    });
}

// In place, too.
KERNEL void rectify_backward(Real* gradient, const Real* out, float* to_bias, Size rows,
                             Size width) {
  for (Size at = 0; at < rows * width; at += width)
    along(width, [&](Size j, Size count) {
      Floats passed = load(out + at + j, count) > 0.f ? load(gradient + at + j, count) : Floats{};
      store(gradient + at + j, passed, count), add_to(to_bias + j, passed, count);
    });
}

// A number is dropped where its draw is below the threshold. Without draws, none is.
struct Mask {
  const uint16_t* draws;
  Size threshold;
  float scale;

  Floats apply(Floats values, Size at, Size count) const {
    if (!draws) return values;
    Ints drawn = (Ints)extend(load_as<Halves>(draws + at, count));
    return drawn >= int32_t(threshold) ? values * scale : Floats{};
  }
};

// y = x + dropout(y + bias)
KERNEL void join(const Real* x, Real* y, const float* bias, const Mask* dropout, Size rows,
                 Size width) {
  Mask mask = *dropout;
  for (Size at = 0; at < rows * width; at += width)
    along(width, [&](Size j, Size count) {
      Floats added = mask.apply(load(y + at + j, count) + load(bias + j, count), at + j, count);
      store(y + at + j, load(x + at + j, count) + added, count);
    });
}

KERNEL void join_backward(const Real* gradient, Real* to_y, float* to_bias, const Mask* dropout,
                          Size rows, Size width) {
  Mask mask = *dropout;
  for (Size at = 0; at < rows * width; at += width)
    along(width, [&](Size j, Size count) {
      Floats passed = mask.apply(load(gradient + at + j, count), at + j, count);
      store(to_y + at + j, passed, count), add_to(to_bias + j, passed, count);
    });
}
