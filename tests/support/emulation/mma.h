// Tensor cores. The lanes of a warp hold a matrix between them, column by column.
#pragma once
#include "threads.h"

using __half = _Float16;
struct __nv_bfloat16 {
  unsigned short bits;
  operator float() const { return __builtin_bit_cast(float, (unsigned)bits << 16); }
};

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };

template <typename Use, int m, int n, int k, typename T, typename Layout = void>
struct fragment {
  static constexpr int rows = __is_same(Use, matrix_b) ? k : m;
  static constexpr int columns = __is_same(Use, matrix_a) ? k : n;
  static constexpr int num_elements = rows * columns / emulation::WARP;
  static_assert(m * n == 256 && k == 16 && (m == 8 || m == 16 || m == 32));
  static_assert(__is_same(Use, accumulator) == __is_same(Layout, void));
  using element_type = T;
  T x[num_elements];

  static int row(int at) { return (at * emulation::WARP + emulation::lane()) % rows; }
  static int column(int at) { return (at * emulation::WARP + emulation::lane()) / rows; }
  static T element(const void* const* lanes, int row, int column) {
    int place = column * rows + row;
    return static_cast<const fragment*>(lanes[place % emulation::WARP])->x[place / emulation::WARP];
  }
};

inline const void* const* whole_warp(const void* mine) {
  const void* const* lanes = emulation::meet(mine);
  for (int lane = 0; lane < emulation::WARP; ++lane) {
    if (!lanes[lane]) emulation::fail("tensor cores need every thread of a warp");
  }
  return lanes;
}

template <typename Fragment, typename T, typename Move>
void move_elements(T* memory, unsigned stride, bool is_row_major, Move move) {
  if (whole_warp(memory)[0] != memory) emulation::fail("a warp names several matrices");
  if ((unsigned long)memory % (sizeof(T) == 1 ? 16 : 32) || stride * sizeof(T) % 16) {
    emulation::fail("a matrix is misaligned");
  }
  for (int at = 0; at < Fragment::num_elements; ++at) {
    int row = Fragment::row(at), column = Fragment::column(at);
    move(at, memory[is_row_major ? row * stride + column : column * stride + row]);
  }
  emulation::leave();
}

template <typename Fragment>
void fill_fragment(Fragment& to, const typename Fragment::element_type& value) {
  for (auto& element : to.x) element = value;
}

template <int m, int n, int k, typename T, typename Use, typename Layout>
void load_matrix_sync(fragment<Use, m, n, k, T, Layout>& to, const T* from, unsigned stride) {
  static_assert(!__is_same(Use, accumulator));
  move_elements<fragment<Use, m, n, k, T, Layout>>(
      from, stride, __is_same(Layout, row_major), [&](int at, T value) { to.x[at] = value; });
}

template <int m, int n, int k, typename T>
void load_matrix_sync(
    fragment<accumulator, m, n, k, T>& to, const T* from, unsigned stride, layout_t layout) {
  move_elements<fragment<accumulator, m, n, k, T>>(
      from, stride, layout == mem_row_major, [&](int at, T value) { to.x[at] = value; });
}

template <int m, int n, int k, typename T>
void store_matrix_sync(
    T* to, const fragment<accumulator, m, n, k, T>& from, unsigned stride, layout_t layout) {
  move_elements<fragment<accumulator, m, n, k, T>>(
      to, stride, layout == mem_row_major, [&](int at, T& place) { place = from.x[at]; });
}

template <int m, int n, int k, typename Sum, typename T, typename LayoutA, typename LayoutB>
void mma_sync(
    fragment<accumulator, m, n, k, Sum>& d, const fragment<matrix_a, m, n, k, T, LayoutA>& a,
    const fragment<matrix_b, m, n, k, T, LayoutB>& b,
    const fragment<accumulator, m, n, k, Sum>& c) {
  const void* lanes_of_a[emulation::WARP];
  __builtin_memcpy(lanes_of_a, whole_warp(&a), sizeof lanes_of_a);
  emulation::leave();
  const void* const* lanes_of_b = whole_warp(&b);
  for (int at = 0; at < d.num_elements; ++at) {
    double sum = c.x[at];
    for (int r = 0, row = d.row(at), column = d.column(at); r < k; ++r) {
      sum += (float)a.element(lanes_of_a, row, r) * (float)b.element(lanes_of_b, r, column);
    }
    d.x[at] = sum;
  }
  emulation::leave();
}

}  // namespace nvcuda::wmma
