// The real files of cuda/src/toolkit/ on mock libraries, for what one working GPU would never show.

#include <cuda_runtime_api.h>
#include <cudnn.h>

#include <future>
#include <set>

#include "cuda/src/gpu.hpp"
#include "tests/cuda/toolkit/mock.hpp"
#include "tests/support/support.hpp"

using namespace hem::detail::cuda;
using test::mock;

namespace {

constexpr std::array passes{Pass::Forward, Pass::InputGrad, Pass::WeightGrad};

struct FreshMock {
  ~FreshMock() {
    mock = {};
    static_cast<void>(cudaSetDevice(0));
  }
};

const Gemm product{.config = {hem::DType::Float32, 1, false},
                   .m = 1,
                   .n = 1,
                   .k = 1,
                   .a = {nullptr, 1},
                   .b = {nullptr, 1},
                   .c = {nullptr, 1}};

int current_gpu() {
  int index = -1;
  REQUIRE(cudaGetDevice(&index) == cudaSuccess);
  return index;
}

// Plans are cached, so each one gets a batch size of its own.
CudnnConvolution new_convolution(Pass pass) {
  static int64_t batch = 0;
  ++batch;
  return {.pass = pass,
          .tf32 = true,
          .groups = 1,
          .input = {batch, 8, 5, 5},
          .weight = {16, 8, 3, 3},
          .output = {batch, 16, 5, 5},
          .padding = {1, 1},
          .stride = {1, 1},
          .dilation = {1, 1}};
}

bool runs(const Gpu& gpu, const CudnnConvolution& conv) {
  const std::optional<CudnnPlan> plan = plan_cudnn(gpu, conv);
  return plan && plan->workspace_bytes == test::mock_workspace_bytes && plan->run(nullptr, nullptr, nullptr, nullptr);
}

}  // namespace

TEST_CASE_METHOD(FreshMock, "each call selects its own GPU, and leaves the caller's current one as it was") {
  std::set<std::string> seen;
  mock.on_call = [&](const std::string& call, int current) {
    CAPTURE(call);
    CHECK(current == 1);
    seen.insert(call);
  };
  const Gpu gpu(1);
  char byte = 0;
  std::function<void()> replay;
  const std::vector<std::function<void()>> calls{[&] { gpu.release(gpu.allocate(1)); },
                                                 [&] { gpu.upload(&byte, &byte, 1); },
                                                 [&] { gpu.download(&byte, &byte, 1); },
                                                 [&] { gpu.wait(); },
                                                 [&] { gpu.gemm(product); },
                                                 [&] { CHECK(runs(gpu, new_convolution(Pass::Forward))); },
                                                 [&] { gpu.begin_graph(); },
                                                 [&] { gpu.release(&byte); },
                                                 [&] { replay = gpu.end_graph(); },
                                                 [&] { replay(); },
                                                 [&] { replay = nullptr; },
                                                 [&] {
                                                   mock.statuses["cudaMemcpyAsync"] = cudaErrorUnknown;
                                                   CHECK_REFUSES(gpu.upload(&byte, &byte, 1), "copying to the GPU");
                                                 }};
  for (const auto& call : calls) {
    REQUIRE(current_gpu() == 0);
    call();
  }
  CHECK(current_gpu() == 0);
  for (const char* call :
       {"cudaFree", "cublasGemm", "cudnnCreate", "cudnnConvolve", "cudaGraphLaunch", "cudaGraphExecDestroy"})
    CHECK(seen.contains(call));
  gpu.make_current();
  CHECK(current_gpu() == 1);
}

TEST_CASE_METHOD(FreshMock, "a replay waits until another thread has queued the whole of its product") {
  const Gpu gpu(0);
  gpu.begin_graph();
  const std::function<void()> replay = gpu.end_graph();
  std::future<void> replaying;
  mock.on_call = [&](const std::string& call, int) {
    if (call != "cublasGemm") return;
    replaying = std::async(std::launch::async, replay);
    CHECK(replaying.wait_for(std::chrono::milliseconds(100)) == std::future_status::timeout);
  };
  gpu.gemm(product);
  REQUIRE(replaying.valid());
  replaying.get();
  mock = {};
}

TEST_CASE_METHOD(FreshMock, "cuDNN's refusals decline a convolution, and its failures throw") {
  const Gpu gpu(0);
  // The first of these is made once, and so has to come first.
  for (const char* call : {"cudnnCreate", "cudnnGetWorkspaceSize", "cudnnConvolve"}) {
    for (const Pass pass : passes) {
      for (const cudnnStatus_t status :
           {CUDNN_STATUS_NOT_SUPPORTED, CUDNN_STATUS_NOT_SUPPORTED_LAYOUT, CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH,
            CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING, CUDNN_STATUS_BAD_PARAM,
            CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER, CUDNN_STATUS_INTERNAL_ERROR}) {
        CAPTURE(call, pass, status);
        const CudnnConvolution conv = new_convolution(pass);
        mock.statuses = {{call, status}};
        CHECK(!runs(gpu, conv));
        mock.statuses = {};
        CHECK(!runs(gpu, conv));  // one shape keeps one algorithm
      }
      for (const cudnnStatus_t status : {CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH, CUDNN_STATUS_EXECUTION_FAILED,
                                         CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED}) {
        mock.statuses = {{call, status}};
        CHECK_REFUSES(runs(gpu, new_convolution(pass)), "cuDNN failed", ".cudnn = false");
      }
    }
  }
  mock.statuses = {};
  for (const Pass pass : passes) CHECK(runs(gpu, new_convolution(pass)));

  // The descriptors are the real library's.
  CudnnConvolution other_size = new_convolution(Pass::Forward);
  other_size.output[2] = 4;
  CHECK(!runs(gpu, other_size));
  CudnnConvolution no_stride = new_convolution(Pass::Forward);
  no_stride.stride[0] = 0;
  CHECK(!runs(gpu, no_stride));
}
