// The fp32 matrix product for a small model's layers. A BLAS first clears the result and copies
// both factors, which takes a fifth of its time at these sizes.
#pragma once

#include "lanes.h"

struct Matrix {
  float* data;
  Size rows, columns, row_stride, column_stride;  // One of the strides is 1.

  float* at(Size row, Size column) const { return data + row * row_stride + column * column_stride; }

  Matrix part(Size top, Size left, Size most_rows, Size most_columns) const {
    return {at(top, left), std::min(most_rows, rows - top), std::min(most_columns, columns - left),
            row_stride, column_stride};
  }
};

namespace product {

// A tile of sums fills the registers: 12 of 16 with AVX2, and 24 of 32 with AVX-512. A block of the
// left factor fits the L1 cache, and one of the right factor the L2 cache.
constexpr Size tile_vectors = lanes == 16 ? 4 : 2;
constexpr Size tile_rows = 6, tile_columns = tile_vectors * lanes;
constexpr Size block_rows = 48, block_depth = 128, block_columns = 512;
constexpr Size rows_ahead = 12;

// Lay `b` out in panels of a tile's width, each of which is then read in order.
inline void pack(Matrix b, float* panels) {
  Size padded = round_up(b.columns, tile_columns);
  auto place = [&](Size k, Size j) {
    return panels + (j - j % tile_columns) * b.rows + k * tile_columns + j % tile_columns;
  };
  if (b.column_stride == 1) {
    for (Size k = 0; k < b.rows; k++)
      for (Size j = 0; j < padded; j += lanes) {
        __builtin_prefetch(b.at(k + rows_ahead, j));
        store(place(k, j), load(b.at(k, j), b.columns - j));
      }
    return;
  }
  for (Size j = 0; j < padded; j += lanes)
    along(b.rows, [&](Size k, Size count) {
      Floats square[lanes];
      for (Size n = 0; n < lanes; n++) square[n] = load(b.at(k, std::min(j + n, b.columns - 1)), count);
      turn(square);
      for (Size n = 0; n < count; n++) store(place(k + n, j), square[n]);
    });
}

// Copy a transposed block, whose long strides would thrash the cache.
inline Matrix compact(Matrix a, float* copy) {
  for (Size k = 0; k < a.columns; k++)
    for (Size i = 0; i < a.rows; i += lanes) {
      __builtin_prefetch(a.at(i, k + rows_ahead));
      store(copy + k * block_rows + i, load(a.at(i, k), a.rows - i));
    }
  return {copy, a.rows, a.columns, 1, block_rows};
}

// `step` is the column stride of `a`. What is known at compile time takes no register.
template <Size step, bool is_whole>
__attribute__((noinline)) void tile(const Matrix& a, const float* panel, const Matrix& c, bool adds) {
  Size rows = is_whole ? tile_rows : c.rows, columns = is_whole ? tile_columns : c.columns;
  float* corner = c.data;
  Size stride = c.row_stride, depth = a.columns;
  const float* row[tile_rows];
  for (Size i = 0; i < tile_rows; i++) {
    row[i] = a.data + std::min(i, rows - 1) * (step == 1 ? a.row_stride : 1);
    __builtin_prefetch(corner + i * stride + tile_columns - 1, 1);
  }
  Floats sums[tile_rows][tile_vectors] = {};
#pragma GCC unroll 4
  for (Size k = 0; k < depth; k++)
#pragma GCC unroll 6
    for (Size i = 0; i < tile_rows; i++)
#pragma GCC unroll 4
      for (Size v = 0; v < tile_vectors; v++)
        sums[i][v] += row[i][k * step] * load(panel + k * tile_columns + v * lanes);
#pragma GCC unroll 6
  for (Size i = 0; i < tile_rows; i++)
#pragma GCC unroll 4
    for (Size v = 0; v < tile_vectors; v++) {
      float* to = corner + i * stride + v * lanes;
      Size count = columns - v * lanes;
      if (i < rows) store(to, adds ? sums[i][v] + load(to, count) : sums[i][v], count);
    }
}

template <Size step>
inline void block(Matrix a, const float* panels, Matrix c, bool adds) {
  for (Size j = 0; j < c.columns; j += tile_columns)
    for (Size i = 0; i < c.rows; i += tile_rows) {
      Matrix left = a.part(i, 0, tile_rows, a.columns), sums = c.part(i, j, tile_rows, tile_columns);
      bool is_whole = sums.rows == tile_rows && sums.columns == tile_columns;
      (is_whole ? tile<step, true> : tile<step, false>)(left, panels + j * a.columns, sums, adds);
    }
}

// Where the panels of a block lie when all of `b` is packed.
inline Size place_of_block(const Matrix& b, Size k, Size j) {
  return j * b.rows + k * round_up(std::min(block_columns, b.columns - j), tile_columns);
}

}  // namespace product

// Pack a factor that will be used many times. It takes up to 64 columns more than `b`.
KERNEL void pack_whole(const Matrix* b, float* packed) {
  using namespace product;
  for (Size j = 0; j < b->columns; j += block_columns)
    for (Size k = 0; k < b->rows; k += block_depth)
      pack(b->part(k, j, block_depth, block_columns), packed + place_of_block(*b, k, j));
}

// c = a b, or c += a b. The rows of c are contiguous. `packed` is `b` after `pack_whole`, or null.
KERNEL void multiply(const Matrix* a, const Matrix* b, float* packed, const Matrix* c, Size adds) {
  using namespace product;
  thread_local Scratch scratch;
  float* copy = scratch.floats(block_depth * (block_rows + block_columns));
  for (Size j = 0; j < c->columns; j += block_columns)
    for (Size k = 0; k < b->rows; k += block_depth) {
      float* panels = packed ? packed + place_of_block(*b, k, j) : copy + block_depth * block_rows;
      if (!packed) pack(b->part(k, j, block_depth, block_columns), panels);
      for (Size i = 0; i < c->rows; i += block_rows) {
        Matrix left = a->part(i, k, block_rows, block_depth);
        Matrix sums = c->part(i, j, block_rows, block_columns);
        if (left.column_stride == 1) block<1>(left, panels, sums, adds || k);
        else block<block_rows>(compact(left, copy), panels, sums, adds || k);
      }
    }
}
