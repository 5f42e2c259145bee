// A matrix product in 16-bit integers. AVX2 does twice as many of their multiply-adds a cycle as of floats.
#include <algorithm>
#include <cmath>
#include <memory>

#include "kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>

namespace rawmed {
namespace {

constexpr int kRows = 5;  // with two registers of outputs each, 10 accumulators
// Rows and weights are scaled to this length. By Cauchy-Schwarz no sum of their products can then overflow.
constexpr float kLength = 32000;

RAWMED_TARGET("avx2,fma") float quantise(const float* row, int64_t width, int16_t* out) {
  float squares = 0;
#pragma omp simd reduction(+ : squares)
  for (int64_t at = 0; at < width; ++at) squares += row[at] * row[at];
  if (!std::isfinite(squares)) return NAN;
  const float step = std::max(std::sqrt(squares), 1e-15f) / kLength, inverse = 1 / step;
  for (int64_t at = 0; at < width; ++at)
    out[at] = static_cast<int16_t>(static_cast<int32_t>(row[at] * inverse + std::copysign(0.5f, row[at])));
  return step;
}

RAWMED_TARGET("avx2,fma")
void multiply_panel(const IntegerProduct& task, const int16_t* rows, const float* steps, int64_t panel) {
  const int64_t width = task.width, outputs = task.panels * kPanel;
  for (int64_t first = 0; first < task.count; first += kRows) {
    __m256i sums[kRows][2] = {};
    const auto* weights = reinterpret_cast<const __m256i*>(task.weights + panel * width * kPanel);
    for (int64_t at = 0; at < width; at += 2, weights += 2) {
      const __m256i left = _mm256_loadu_si256(weights), right = _mm256_loadu_si256(weights + 1);
#pragma GCC unroll 5
      for (int row = 0; row < kRows; ++row) {
        int32_t bits;
        std::memcpy(&bits, rows + (first + row) * width + at, sizeof bits);
        const __m256i pair = _mm256_set1_epi32(bits);
        sums[row][0] = _mm256_add_epi32(sums[row][0], _mm256_madd_epi16(pair, left));
        sums[row][1] = _mm256_add_epi32(sums[row][1], _mm256_madd_epi16(pair, right));
        asm("" : "+x"(sums[row][0]), "+x"(sums[row][1]));  // keeps GCC from copying the accumulators each turn
      }
    }
#pragma GCC unroll 5
    for (int row = 0; row < kRows; ++row)
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half) {
        if (first + row >= task.count) continue;
        const int64_t column = panel * kPanel + half * 8;
        const __m256 scale = _mm256_mul_ps(_mm256_loadu_ps(task.steps + column), _mm256_set1_ps(steps[first + row]));
        _mm256_storeu_ps(task.out + (first + row) * outputs + column, _mm256_mul_ps(_mm256_cvtepi32_ps(sums[row][half]), scale));
      }
  }
}

}  // namespace

void integer_product(const IntegerProduct& task, int threads) {
  const auto rows = std::make_unique<int16_t[]>((task.count + kRows) * task.width);
  const auto steps = std::make_unique<float[]>(task.count);
#pragma omp parallel num_threads(threads)
  {
#pragma omp for
    for (int64_t row = 0; row < task.count; ++row)
      steps[row] = quantise(task.rows + row * task.width, task.width, rows.get() + row * task.width);
#pragma omp for
    for (int64_t panel = 0; panel < task.panels; ++panel) multiply_panel(task, rows.get(), steps.get(), panel);
  }
}

}  // namespace rawmed
#else
void rawmed::integer_product(const IntegerProduct&, int) {}  // never called: the binding requires AVX2
#endif
