#include "tests/cuda/toolkit/mock.hpp"

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

namespace {

thread_local int current_gpu = 0;

template <class Status>
Status answer(const char* call) {
  if (test::mock.on_call) test::mock.on_call(call, current_gpu);
  const auto found = test::mock.statuses.find(call);
  return static_cast<Status>(found != test::mock.statuses.end() ? found->second : 0);
}

// A handle or an address, which nothing looks behind.
template <class Status, class T>
Status create(const char* call, T** handle) {
  static char target = 0;
  *handle = reinterpret_cast<T*>(&target);
  return answer<Status>(call);
}

cudnnStatus_t size_workspace(std::size_t* bytes) {
  *bytes = test::mock_workspace_bytes;
  return answer<cudnnStatus_t>("cudnnGetWorkspaceSize");
}

using Tensor = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Conv = cudnnConvolutionDescriptor_t;

}  // namespace

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 2;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_gpu;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  current_gpu = device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp*, int) { return cudaSuccess; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "a mock error"; }
const char* cublasGetStatusString(cublasStatus_t) { return "a mock error"; }

cudaError_t cudaMalloc(void** block, size_t) { return create<cudaError_t>(__func__, block); }
cudaError_t cudaFree(void*) { return answer<cudaError_t>(__func__); }
cudaError_t cudaMemcpyAsync(void*, const void*, size_t, cudaMemcpyKind, cudaStream_t) {
  return answer<cudaError_t>(__func__);
}
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return create<cudaError_t>(__func__, stream); }
cudaError_t cudaStreamDestroy(cudaStream_t) { return answer<cudaError_t>(__func__); }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return answer<cudaError_t>(__func__); }
cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) { return answer<cudaError_t>(__func__); }
cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) { return create<cudaError_t>(__func__, graph); }
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* graph, cudaGraph_t, unsigned long long) {
  return create<cudaError_t>(__func__, graph);
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t) { return answer<cudaError_t>(__func__); }
cudaError_t cudaGraphDestroy(cudaGraph_t) { return answer<cudaError_t>(__func__); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) { return answer<cudaError_t>(__func__); }

cublasStatus_t cublasCreate(cublasHandle_t* handle) { return create<cublasStatus_t>(__func__, handle); }
cublasStatus_t cublasDestroy(cublasHandle_t) { return answer<cublasStatus_t>(__func__); }
cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t) { return answer<cublasStatus_t>(__func__); }
cublasStatus_t cublasSetWorkspace(cublasHandle_t, void*, size_t) { return answer<cublasStatus_t>(__func__); }
cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t) { return answer<cublasStatus_t>(__func__); }

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                                         const float*, const float*, int, long long, const float*, int, long long,
                                         const float*, float*, int, long long, int) {
  return answer<cublasStatus_t>("cublasGemm");
}

cublasStatus_t cublasDgemmStridedBatched(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                                         const double*, const double*, int, long long, const double*, int, long long,
                                         const double*, double*, int, long long, int) {
  return answer<cublasStatus_t>("cublasGemm");
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) { return create<cudnnStatus_t>(__func__, handle); }
cudnnStatus_t cudnnDestroy(cudnnHandle_t) { return answer<cudnnStatus_t>(__func__); }
cudnnStatus_t cudnnSetStream(cudnnHandle_t, cudaStream_t) { return answer<cudnnStatus_t>(__func__); }

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, Tensor, Filter, Conv, Tensor,
                                                      cudnnConvolutionFwdAlgo_t, size_t* bytes) {
  return size_workspace(bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(cudnnHandle_t, Filter, Tensor, Conv, Tensor,
                                                           cudnnConvolutionBwdDataAlgo_t, size_t* bytes) {
  return size_workspace(bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(cudnnHandle_t, Tensor, Tensor, Conv, Filter,
                                                             cudnnConvolutionBwdFilterAlgo_t, size_t* bytes) {
  return size_workspace(bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t, const void*, Tensor, const void*, Filter, const void*, Conv,
                                      cudnnConvolutionFwdAlgo_t, void*, size_t, const void*, Tensor, void*) {
  return answer<cudnnStatus_t>("cudnnConvolve");
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t, const void*, Filter, const void*, Tensor, const void*, Conv,
                                           cudnnConvolutionBwdDataAlgo_t, void*, size_t, const void*, Tensor, void*) {
  return answer<cudnnStatus_t>("cudnnConvolve");
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t, const void*, Tensor, const void*, Tensor, const void*, Conv,
                                             cudnnConvolutionBwdFilterAlgo_t, void*, size_t, const void*, Filter,
                                             void*) {
  return answer<cudnnStatus_t>("cudnnConvolve");
}
