// The matrix product on one thread. At a small model's sizes a BLAS spends a fifth of its time or
// more on choosing a kernel, clearing the result and copying both factors.
#pragma once

#include <cstring>

#include "lanes.h"

template <class Number>
struct Matrix {
  Number* data;
  Size rows, columns, row_stride, column_stride;  // One of the strides is 1.

  Number* at(Size row, Size column) const {
    return data + row * row_stride + column * column_stride;
  }

  Matrix part(Size top, Size left, Size most_rows, Size most_columns) const {
    return {at(top, left), std::min(most_rows, rows - top), std::min(most_columns, columns - left),
            row_stride, column_stride};
  }

  Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }
};

namespace product {

using Factor = Matrix<Real>;

// A lane multiplies one cell at a time: a float, or two bf16s that are neighbours in depth.
constexpr Size per_cell = sizeof(float) / sizeof(Real);

inline Size cells(Size depth) { return (depth + per_cell - 1) / per_cell; }

inline Floats add_products(Floats sums, Words a, Words b) {
  if constexpr (per_cell == 1) return sums + (Floats)a * (Floats)b;
#ifdef BF16_INSTRUCTIONS
  return _mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)b);
#else
  const uint32_t upper = 0xffff0000;
  return sums + (Floats)(a & upper) * (Floats)(b & upper) + (Floats)(a << 16) * (Floats)(b << 16);
#endif
}

// The cells at depth `k` of the columns from `j` on, where rows are contiguous.
inline Words across(const Factor& b, Size k, Size j) {
  Words first = (Words)load(b.at(k, j), b.columns - j);
  if constexpr (per_cell == 1) return first;
  return first >> 16 | (k + 1 < b.rows ? (Words)load(b.at(k + 1, j), b.columns - j) : Words{});
}

// The cells of column `j` from depth `k` on, where columns are contiguous.
inline Words down(const Factor& b, Size k, Size j) {
  Words found{};
  if (b.rows - k >= lanes * per_cell) std::memcpy(&found, b.at(k, j), sizeof(found));
  else std::memcpy(&found, b.at(k, j), (b.rows - k) * sizeof(Real));
  return found;
}

// A tile of sums fills the registers: 12 of 16 with AVX2, and 24 of 32 with AVX-512. Its rows of
// the left factor stay in the L1 cache, and a block of the right factor in the L2 cache.
constexpr Size tile_vectors = lanes == 16 ? 4 : 2;
constexpr Size tile_rows = 6, tile_columns = tile_vectors * lanes;
constexpr Size block_rows = 48, block_cells = 256, block_columns = 256;
constexpr Size block_depth = block_cells * per_cell;
constexpr Size rows_ahead = 12;

// Lay the cells of `b` out in panels of `width` columns, each of which is then read in order.
template <Size width>
inline void pack(Factor b, float* panels) {
  Size padded = round_up(b.columns, width), depth = cells(b.rows);
  auto place = [&](Size cell, Size j) {
    return panels + (j - j % width) * depth + cell * width + j % width;
  };
  if (b.column_stride == 1) {
    for (Size cell = 0; cell < depth; cell++)
      for (Size j = 0; j < padded; j += lanes) {
        for (Size n = 0; n < per_cell; n++)
          __builtin_prefetch(b.at(cell * per_cell + n + rows_ahead, j));
        store(place(cell, j), (Floats)across(b, cell * per_cell, j));
      }
    return;
  }
  for (Size j = 0; j < padded; j += lanes)
    along(depth, [&](Size cell, Size count) {
      Floats square[lanes];
      for (Size n = 0; n < lanes; n++)
        square[n] = (Floats)down(b, cell * per_cell, std::min(j + n, b.columns - 1));
      turn(square);
      for (Size n = 0; n < count; n++) store(place(cell + n, j), square[n]);
    });
}

// `step` leads from a cell of `a` to the next. What is known at compile time takes no register.
template <Size step, bool is_whole, class Sum>
__attribute__((noinline)) void tile(const Factor& a, const float* panel, const Matrix<Sum>& c,
                                    bool adds) {
  Size rows = is_whole ? tile_rows : c.rows, columns = is_whole ? tile_columns : c.columns;
  Sum* corner = c.data;
  Size stride = c.row_stride, depth = cells(a.columns);
  const Real* row[tile_rows];
  for (Size i = 0; i < tile_rows; i++) {
    row[i] = a.data + std::min(i, rows - 1) * (step == per_cell ? a.row_stride : per_cell);
    __builtin_prefetch(corner + i * stride + tile_columns - 1, 1);
  }
  Floats sums[tile_rows][tile_vectors] = {};
#pragma GCC unroll 4
  for (Size k = 0; k < depth; k++)
#pragma GCC unroll 6
    for (Size i = 0; i < tile_rows; i++) {
      uint32_t cell;
      std::memcpy(&cell, row[i] + k * step, sizeof(cell));
#pragma GCC unroll 4
      for (Size v = 0; v < tile_vectors; v++) {
        Words panel_cells = (Words)load(panel + k * tile_columns + v * lanes);
        sums[i][v] = add_products(sums[i][v], cell + Words{}, panel_cells);
      }
    }
#pragma GCC unroll 6
  for (Size i = 0; i < tile_rows; i++)
#pragma GCC unroll 4
    for (Size v = 0; v < tile_vectors; v++) {
      Sum* to = corner + i * stride + v * lanes;
      Size count = columns - v * lanes;
      if (i < rows) store(to, adds ? sums[i][v] + load(to, count) : sums[i][v], count);
    }
}

template <Size step, class Sum>
inline void block(Factor a, const float* panels, Matrix<Sum> c, bool adds) {
  for (Size i = 0; i < c.rows; i += tile_rows)
    for (Size j = 0; j < c.columns; j += tile_columns) {
      Matrix<Sum> sums = c.part(i, j, tile_rows, tile_columns);
      bool is_whole = sums.rows == tile_rows && sums.columns == tile_columns;
      (is_whole ? tile<step, true, Sum>
                : tile<step, false, Sum>)(a.part(i, 0, tile_rows, a.columns),
                                          panels + j * cells(a.columns), sums, adds);
    }
}

// Where the panels of a block lie when all of `b` is packed.
inline Size place_of_block(const Factor& b, Size k, Size j) {
  Size columns = round_up(std::min(block_columns, b.columns - j), tile_columns);
  return j * cells(b.rows) + cells(k) * columns;
}

template <class Sum>
inline void whole(const Factor& a, const Factor& b, float* packed, Matrix<Sum> c, bool adds) {
  thread_local Scratch scratch;
  float* copy = scratch.floats(block_cells * (block_rows + block_columns));
  for (Size j = 0; j < c.columns; j += block_columns)
    for (Size k = 0; k < b.rows; k += block_depth) {
      float* panels = packed ? packed + place_of_block(b, k, j) : copy + block_cells * block_rows;
      if (!packed) pack<tile_columns>(b.part(k, j, block_depth, block_columns), panels);
      for (Size i = 0; i < c.rows; i += block_rows) {
        Factor left = a.part(i, k, block_rows, block_depth);
        Matrix<Sum> sums = c.part(i, j, block_rows, block_columns);
        if (left.column_stride == 1 && left.columns % per_cell == 0) {
          block<per_cell>(left, panels, sums, adds || k);
          continue;
        }
        // Long strides would thrash the cache, and half a cell must be filled up.
        constexpr Size step = block_rows * per_cell;
        pack<block_rows>(left.transposed(), copy);
        block<step>({(Real*)copy, left.rows, left.columns, per_cell, step}, panels, sums,
                    adds || k);
      }
    }
}

}  // namespace product

// Pack a factor that will be used many times. It takes up to 64 columns more than `b`.
KERNEL void pack_whole(const Matrix<Real>* b, float* packed) {
  using namespace product;
  for (Size j = 0; j < b->columns; j += block_columns)
    for (Size k = 0; k < b->rows; k += block_depth)
      pack<tile_columns>(b->part(k, j, block_depth, block_columns),
                         packed + place_of_block(*b, k, j));
}

// c = a b, where c is contiguous. `packed` is `b` after `pack_whole`, or null.
KERNEL void multiply(const Matrix<Real>* a, const Matrix<Real>* b, float* packed,
                     const Matrix<Real>* c) {
  using namespace product;
  if (per_cell == 1 || b->rows <= block_depth) return whole(*a, *b, packed, *c, false);
  thread_local Scratch scratch;  // The blocks' sums are added up before they are rounded.
  float* sums = scratch.floats(c->rows * c->columns);
  whole<float>(*a, *b, packed, {sums, c->rows, c->columns, c->columns, 1}, false);
  along(c->rows * c->columns,
        [&](Size at, Size count) { store(c->data + at, load(sums + at, count), count); });
}

KERNEL void add_product(const Matrix<Real>* a, const Matrix<Real>* b, const Matrix<float>* total) {
  product::whole(*a, *b, nullptr, *total, true);
}
