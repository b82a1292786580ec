#pragma once

// On a GPU, the index arithmetic that locates an element costs more than moving the element. This header has two ways
// for a thread to use one index calculation for many elements. Vec is a vectorised load or store of adjacent elements.
// launch_planes gives a thread the same offset in several planes, such as the images of a batch.

#include <initializer_list>
#include <launch.hpp>
#include <type_traits>

#include "cuda/src/occupancy.hpp"

#ifdef __CUDA_ARCH__
#define HEM_UNROLL _Pragma("unroll")
#define HEM_NO_UNROLL _Pragma("unroll 1")
#else
#define HEM_NO_UNROLL
#define HEM_UNROLL
#endif

namespace hem::detail::cuda {

// Adjacent elements that one instruction loads or stores, like CUDA's float4. None moves more than 16 bytes.
template <class T, int Width>
struct alignas(sizeof(T) * Width < 16 ? sizeof(T) * Width : 16) Vec {
  using Lane = T;
  static constexpr int width = Width;

  template <class Formula>
  HEM_PORTABLE static Vec from_lanes(const Formula& formula) {
    Vec vec;
    HEM_UNROLL
    for (int lane = 0; lane < Width; ++lane) vec.lanes[lane] = formula(lane);
    return vec;
  }
  HEM_PORTABLE static Vec broadcast(T value) {
    return from_lanes([&](int) { return value; });
  }

  HEM_PORTABLE T operator[](int lane) const { return lanes[lane]; }
  // `other` is taken by value. Through a reference, its lanes would be loaded one by one.
  HEM_PORTABLE void operator+=(Vec other) {
    *this = from_lanes([&](int lane) { return lanes[lane] + other[lane]; });
  }

  T lanes[Width];
};

inline constexpr int vec_width = 4;

// Calls `body` with the Vec type to use on `arrays`, which a kernel accesses in runs of `run_length` adjacent elements.
// That is a Vec of four if T has 32 bits, the run length is a multiple of four and all the arrays are aligned.
// Otherwise it is a Vec of one.
template <class T, class Body>
void with_vec(int64_t run_length, std::initializer_list<const void*> arrays, const Body& body) {
  if constexpr (sizeof(T) == 4) {
    bool fits = run_length % vec_width == 0;
    for (const void* data : arrays) fits = fits && is_vec_aligned(data);
    if (fits) return body(Vec<T, vec_width>{});
  }
  body(Vec<T, 1>{});
}

// `with_vec` for float or double, as `dtype` says.
template <class Body>
void with_real_vec(DType dtype, int64_t run_length, std::initializer_list<const void*> arrays, const Body& body) {
  with_real_type(dtype, [&]<class T>(T) { with_vec<T>(run_length, arrays, body); });
}

// The planes that one thread works on: at most `PerThread` of them, `step` apart. A plane is a slice of an array along
// its slowest axis.
template <int PerThread>
struct Planes {
  int64_t first;
  int64_t step;
  int64_t end;

  // Calls `visit(slot, plane)` for each. Slots count from 0. They are constants once the loop is unrolled, so a local
  // array indexed by slot stays in registers.
  template <class Visit>
  HEM_PORTABLE void for_each(const Visit& visit) const {
    HEM_UNROLL
    for (int slot = 0; slot < PerThread; ++slot) {
      if (first + slot * step < end) visit(slot, first + slot * step);
    }
  }
};

template <int PerThread, class Body>
struct PlanesKernel {
  Body body;
  int64_t plane_size;
  int64_t step;
  int64_t end;

  HEM_DEVICE void operator()(int64_t index) const {
    const int64_t offset = unravel(index, plane_size);
    body(offset, Planes<PerThread>{index, step, end});
  }
};

// Queues `body(offset, planes)` so that each offset within each plane is covered once. Adjacent threads get adjacent
// offsets, so their accesses coalesce. A thread takes fewer planes where the GPU would otherwise not be full.
template <int PerThread, class Body>
void launch_planes(const Gpu& gpu, int64_t planes, int64_t plane_size, const Body& body) {
  const int64_t step = ceil_div(planes, items_per_thread(planes * plane_size, PerThread));
  launch(gpu, step * plane_size,
         PlanesKernel<PerThread, Body>{.body = body, .plane_size = plane_size, .step = step, .end = planes});
}

// In convolution and pooling, the planes are the images of the batch.
inline constexpr int images_per_thread = 4;
using Images = Planes<images_per_thread>;

}  // namespace hem::detail::cuda
