// The constrained draw on a GPU, a warp a row. It takes plain device pointers, and is called through ctypes.
#include <cuda_runtime.h>

#include "warp_row.h"

namespace rawmed {
namespace {

constexpr int kWarps = 4;

struct Warp {
  static RAWMED_SHARED float from(float value, int lane) {
#ifdef __CUDA_ARCH__
    value = __shfl_sync(0xFFFFFFFFu, value, lane);
#endif
    return value;
  }
};

__global__ void draw_rows(ConstrainedDraw task, float* weights) {
  const int64_t at = static_cast<int64_t>(blockIdx.x) * kWarps + threadIdx.x / kLanes;
  const int lane = threadIdx.x % kLanes;
  if (at >= task.count) return;
  const int64_t token = draw_row(task, at, WarpRow<Warp>{weights + at * task.classes, task.classes, lane});
  if (lane == 0) task.tokens[at] = token;
}

}  // namespace
}  // namespace rawmed

// Returns null, or what went wrong. `weights` is scratch of the logits' size.
extern "C" const char* constrained_draw(const rawmed::ConstrainedDraw* task, float* weights, cudaStream_t stream) {
  using namespace rawmed;
  if (task->count) draw_rows<<<(task->count + kWarps - 1) / kWarps, kWarps * kLanes, 0, stream>>>(*task, weights);
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}
