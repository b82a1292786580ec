#include <cstdlib>
#include <hem/cpu.hpp>

#include "cpu/src/bfloat16.hpp"
#include "cpu/src/simd/kernels.hpp"
#include "framework/src/check.hpp"

namespace hem {
namespace detail::cpu {
namespace {

struct InstructionSet {
  std::string name;
  const KernelSet& (*kernels)();
};

// xsimd 8.1's own detection ignores whether the operating system saves the wide registers.
std::vector<InstructionSet> supported() {
#ifdef __x86_64__
  __builtin_cpu_init();
  std::vector<InstructionSet> sets{{"sse2", baseline_kernels}};
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
  sets.push_back({"avx2", avx2_kernels});
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    sets.push_back({"avx512", avx512_kernels});
  }
  return sets;
#else
  return {{"neon", baseline_kernels}};
#endif
}

InstructionSet choose() {
  const std::vector<InstructionSet> sets = supported();
  const char* forced = std::getenv("HEM_SIMD");
  if (forced == nullptr || *forced == '\0') return sets.back();
  std::string names;
  for (const InstructionSet& set : sets) {
    if (set.name == forced) return set;
    names += (names.empty() ? "" : ", ") + set.name;
  }
  fail("HEM_SIMD=", forced, " is not an instruction set of this CPU, which has ", names);
}

const InstructionSet& chosen() {
  static const InstructionSet set = choose();
  return set;
}

}  // namespace

Bfloat16Units bfloat16_units() {
#ifdef __x86_64__
  if (chosen().kernels == avx512_kernels && __builtin_cpu_supports("avx512bf16"))
    return __builtin_cpu_is("amd") ? Bfloat16Units::Fast : Bfloat16Units::Slow;
#endif
  return Bfloat16Units::None;
}

const KernelSet& kernel_set() {
  static const KernelSet& kernels = chosen().kernels();
  return kernels;
}

}  // namespace detail::cpu

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const auto& set : detail::cpu::supported()) names.push_back(set.name);
  return names;
}

std::string instruction_set() { return detail::cpu::chosen().name; }

}  // namespace hem
