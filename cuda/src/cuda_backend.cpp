#include "cuda/src/cuda_backend.hpp"

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "framework/src/check.hpp"

namespace hem {
namespace detail::cuda {
namespace {

const GpuCount& gpus() {
  static const GpuCount found = count_gpus();
  return found;
}

CudaBackend& instance(int index) {
  require(gpus().count > 0, "cannot use cuda: ", gpus().why_none);
  require(index < gpus().count, "cannot use cuda:", index, ": the GPUs here are numbered 0 to ", gpus().count - 1);
  static auto& instances = *new std::vector<std::atomic<CudaBackend*>>(gpus().count);
  static std::mutex mutex;
  if (instances[index] == nullptr) {
    const std::lock_guard lock(mutex);
    if (instances[index] == nullptr) instances[index] = new CudaBackend(index);
  }
  return *instances[index];
}

}  // namespace

CudaBackend::CudaBackend(int index)
    : gpu_(index),
      allocator_(Device::cuda(index),
                 {[this](int64_t bytes) { return gpu_.allocate(bytes); }, [this](void* block) { gpu_.release(block); }},
                 std::getenv("HEM_NO_CACHE") != nullptr ? 0 : unless_sanitized(gpu_.memory_size() / 2)),
      fault_(static_cast<Fault*>(gpu_.allocate(sizeof(Fault)))) {
  require(fault_ != nullptr, "out of memory on ", Device::cuda(index));
  const Fault none;
  gpu_.upload(fault_, &none, sizeof(Fault));
}

void CudaBackend::synchronize() {
  note_host_work("reading a value back to the host, or waiting for the GPU,");
  Fault fault;
  gpu_.download(&fault, fault_, sizeof(Fault));
  if (fault.op == nullptr) return;
  const Fault none;
  gpu_.upload(fault_, &none, sizeof(Fault));
  refuse_index(fault.op, fault.index, fault.count);
}

void CudaBackend::upload(void* target, const void* host, int64_t bytes) {
  note_host_work("copying values from the host");
  gpu_.upload(target, host, bytes);
}

void CudaBackend::download(void* host, const void* source, int64_t bytes) {
  synchronize();
  gpu_.download(host, source, bytes);
}

}  // namespace detail::cuda

int cuda_device_count() { return detail::cuda::gpus().count; }

detail::Backend& detail::cuda_backend(int index) { return cuda::instance(index); }

void detail::begin_cuda_graph(Device device) { cuda::instance(device.index()).gpu().begin_graph(); }
std::function<void()> detail::end_cuda_graph(Device device) { return cuda::instance(device.index()).gpu().end_graph(); }

CUstream_st* cuda::stream(Device device) {
  detail::require(device.is_cuda(), "cuda::stream: the CPU has no stream");
  const detail::cuda::Gpu& gpu = detail::cuda::instance(device.index()).gpu();
  gpu.make_current();
  return gpu.stream();
}

bool cuda::has_cudnn() { return detail::cuda::is_cudnn_linked(); }

}  // namespace hem
