#include <cstring>
#include <hem/hem.hpp>

#include "framework/src/threads.hpp"
#include "timing.hpp"

namespace bench {
namespace {

constexpr int chains = 12;
constexpr int rounds = 1 << 20;

// Independent chains of multiply-adds, which the compiler fuses where the instruction set allows.
template <int Lanes, class T = float>
[[gnu::always_inline]] inline float spin(float seed) {
  using Vector [[gnu::vector_size(Lanes * sizeof(T))]] = T;
  Vector sums[chains];
  for (int chain = 0; chain < chains; ++chain) sums[chain] = Vector{} + seed * static_cast<float>(chain);
  const Vector factor = Vector{} + seed;
  for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  float total = 0;
  for (const Vector& sum : sums) {
    for (int lane = 0; lane < Lanes; ++lane) total += sum[lane];
  }
  return total;
}

#ifdef __x86_64__
[[gnu::target("avx2,fma")]] float spin_avx2(float seed) { return spin<8>(seed); }
[[gnu::target("avx512f")]] float spin_avx512(float seed) { return spin<16>(seed); }
#endif

// Calls `work` with each part from 0 to the number of threads, on hem's own threads.
template <class Work>
void for_each_thread(const Work& work) {
  constexpr std::int64_t cost_worth_a_thread = 1 << 20;
  hem::detail::parallel_for(hem::get_num_threads(), cost_worth_a_thread, [&](std::int64_t first, std::int64_t last) {
    for (std::int64_t part = first; part < last; ++part) work(part);
  });
}

}  // namespace

double peak_gflops() {
  std::pair<float (*)(float), int> kernel{[](float seed) { return spin<4>(seed); }, 4};
#ifdef __x86_64__
  if (hem::instruction_set() == "avx2") kernel = {spin_avx2, 8};
  if (hem::instruction_set() == "avx512") kernel = {spin_avx512, 16};
#endif
  const int threads = hem::get_num_threads();
  const auto run = [&] {
    for_each_thread([&](std::int64_t /*part*/) {
      volatile float value = 0.5F;
      value = kernel.first(value);
    });
  };
  return 2.0 * chains * rounds * kernel.second * threads / milliseconds(run, 0.3) / 1e6;
}

double copy_milliseconds(std::int64_t floats) {
  const hem::Tensor source = hem::ones({floats});
  const hem::Tensor target = hem::zeros({floats});
  const auto* from = source.data<float>();
  auto* to = target.mutable_data<float>();
  const int threads = hem::get_num_threads();
  const auto copy = [&] {
    for_each_thread([&](std::int64_t part) {
      const std::int64_t begin = floats * part / threads;
      std::memcpy(to + begin, from + begin, (floats * (part + 1) / threads - begin) * sizeof(float));
    });
  };
  return milliseconds(copy, 0.15);
}

}  // namespace bench
