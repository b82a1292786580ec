#pragma once

// Finding an element costs a GPU more than moving it. These two let one index serve many elements.

#include <initializer_list>
#include <launch.hpp>
#include <type_traits>

#ifdef __CUDA_ARCH__
#define HEM_UNROLL _Pragma("unroll")
#else
#define HEM_UNROLL
#endif

namespace hem::detail::cuda {

// Neighbouring elements, which one instruction loads or stores.
template <class T, int Width>
struct alignas(sizeof(T) * Width) Vec {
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
  // By value, or its lanes would be loaded one by one.
  HEM_PORTABLE void operator+=(Vec other) {
    *this = from_lanes([&](int lane) { return lanes[lane] + other[lane]; });
  }

  T lanes[Width];
};

inline constexpr int vec_width = 4;

// Calls `body` with a Vec of four 32-bit elements if those tile runs of `run` elements in all the arrays, or else
// with a Vec of one.
template <class T, class Body>
void with_vec(int64_t run, std::initializer_list<const void*> arrays, const Body& body) {
  if constexpr (sizeof(T) == 4) {
    bool fits = run % vec_width == 0;
    for (const void* data : arrays) fits = fits && is_vec_aligned(data);
    if (fits) return body(Vec<T, vec_width>{});
  }
  body(Vec<T, 1>{});
}

// The same for the C++ type of Float32 or Float64.
template <class Body>
void with_real_vec(DType dtype, int64_t run, std::initializer_list<const void*> arrays, const Body& body) {
  with_real_type(dtype, [&]<class T>(T) { with_vec<T>(run, arrays, body); });
}

// The planes, or images, in which one thread serves the same place.
template <int PerThread>
struct Planes {
  int64_t first;
  int64_t step;
  int64_t end;

  // Calls `visit(slot, plane)`. Slots count from 0, and are constants once unrolled, so they can index registers.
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

  HEM_PORTABLE void operator()(int64_t index) const {
    const int64_t place = unravel(index, plane_size);
    body(place, Planes<PerThread>{index, step, end});
  }
};

// Queues `body(place, planes)` to cover each place of each plane. Neighbouring threads get neighbouring elements.
template <int PerThread, class Body>
void launch_planes(const Gpu& gpu, int64_t planes, int64_t plane_size, const Body& body) {
  const int64_t step = ceil_div(planes, PerThread);
  launch(gpu, step * plane_size, PlanesKernel<PerThread, Body>{body, plane_size, step, planes});
}

// For kernels that slide a window over Vecs.
inline constexpr int images_per_thread = 4;
using Images = Planes<images_per_thread>;

}  // namespace hem::detail::cuda
