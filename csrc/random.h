// Counter-based random numbers: a draw depends on (seed, stream, counter) alone, not on batches or threads.
#pragma once

#include <cstdint>

// What both the processor and the GPU run.
#ifdef __CUDACC__
#define RAWMED_SHARED __host__ __device__ inline
#else
#define RAWMED_SHARED inline __attribute__((always_inline))
#endif

namespace rawmed {

// The SplitMix64 output function.
RAWMED_SHARED uint64_t scramble(uint64_t bits) {
  bits += 0x9E3779B97F4A7C15ull;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ull;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBull;
  return bits ^ (bits >> 31);
}

// Uniform on [0, 1), with 24 bits.
RAWMED_SHARED float uniform(uint64_t seed, uint64_t stream, uint64_t counter) {
  return static_cast<float>(scramble(scramble(scramble(seed) ^ stream) ^ counter) >> 40) / 16777216.0f;
}

}  // namespace rawmed
