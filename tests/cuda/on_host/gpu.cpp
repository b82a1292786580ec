// Stands in for the CUDA runtime, so that the back end's logic can be tested without a GPU.
// It is no evidence that anything works on one.

#include "cuda/src/gpu.hpp"

#include <cstdlib>
#include <cstring>
#include <launch.hpp>
#include <utility>
#include <vector>

#include "framework/src/check.hpp"

namespace hem::detail::cuda {
namespace {

thread_local const Gpu* graph_owner = nullptr;
thread_local std::vector<std::function<void()>> graph;

}  // namespace

void submit(const Gpu& gpu, std::function<void()> work) {
  if (test::launch_log != nullptr) return test::launch_log->push_back({});
  if (graph_owner != &gpu) return work();
  graph.push_back(std::move(work));
}

GpuCount count_gpus() { return {2, {}}; }

struct Gpu::State {};

Gpu::Gpu(int index) : device_(Device::cuda(index)) {}
Gpu::~Gpu() = default;
std::string Gpu::name() const { return "a stand-in on the host"; }
int64_t Gpu::memory_size() const { return int64_t{1} << 32; }
CUstream_st* Gpu::stream() const { return nullptr; }
void Gpu::make_current() const {}
void Gpu::release(void* block) const noexcept { std::free(block); }
void Gpu::wait() const noexcept {}
void Gpu::check_launch() const {}
void Gpu::download(void* host, const void* source, int64_t bytes) const { upload(host, source, bytes); }

void* Gpu::allocate(int64_t bytes) const {
  constexpr int64_t largest_block = int64_t{1} << 36;
  return bytes <= largest_block ? std::malloc(bytes) : nullptr;
}

void Gpu::upload(void* target, const void* host, int64_t bytes) const {
  require(graph_owner == nullptr, "the stand-in was asked for a transfer inside a graph");
  if (bytes > 0) std::memcpy(target, host, bytes);
}

void Gpu::begin_graph() const { graph_owner = this; }

std::function<void()> Gpu::end_graph() const {
  graph_owner = nullptr;
  return [launches = std::exchange(graph, {})] {
    for (const auto& work : launches) work();
  };
}

}  // namespace hem::detail::cuda
