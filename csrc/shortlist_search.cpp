// Nearest-codebook search in two passes. 8-bit products give each entry an upper bound on its score, and only the
// entries whose bound reaches the best score so far are scored in float32. No nearer entry can be missed.
#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>

namespace rawmed {
namespace {

constexpr int kRows = 5, kBlock = 30;
// Outside these widths the bound is too loose, or the product too short, to gain anything.
constexpr int64_t kNarrowest = 32, kWidestRow = 384, kFewestVectors = 256;
constexpr int kOffset = 128;  // the instruction takes one side unsigned

template <int W>
using Shorts = typename VectorOf<uint16_t, 2 * W>::type;

RAWMED_TARGET("avx2") inline void add_products(Shorts<8>& sums, int32_t row, const Shorts<8>& entries) {
  sums += (Shorts<8>)_mm256_maddubs_epi16(_mm256_set1_epi32(row), (__m256i)entries);
  asm("" : "+x"(sums));  // keeps GCC from copying the accumulators each turn
}
RAWMED_TARGET("avx512f,avx512bw") inline void add_products(Shorts<16>& sums, int32_t row, const Shorts<16>& entries) {
  sums += (Shorts<16>)_mm512_maddubs_epi16(_mm512_set1_epi32(row), (__m512i)entries);
  asm("" : "+v"(sums));
}

RAWMED_INLINE float dot(const float* left, const float* right, int64_t width) {
  float total = 0;
#pragma omp simd simdlen(32) reduction(+ : total)
  for (int64_t at = 0; at < width; ++at) total += left[at] * right[at];
  return total;
}

struct Rounded {
  float step, length, error;  // the last two: of the vector, and of what rounding took from it
};

// Rounded vectors are at most 181 long, so by Cauchy-Schwarz their product fits 16 bits, even if partial sums wrap.
RAWMED_INLINE Rounded round_off(const float* __restrict vector, int64_t width, float largest, int32_t* __restrict whole) {
  float peak = 0, squares = 0;
#pragma omp simd reduction(max : peak)
  for (int64_t at = 0; at < width; ++at) peak = std::fabs(vector[at]) > peak ? std::fabs(vector[at]) : peak;
  const float length = std::sqrt(dot(vector, vector, width));
  const float step = std::max({length / (180 - std::sqrt(float(width)) / 2), peak / largest, 1e-18f}), inverse = 1 / step;
#pragma omp simd reduction(+ : squares)
  for (int64_t at = 0; at < width; ++at) {
    whole[at] = static_cast<int32_t>(vector[at] * inverse + std::copysign(0.5f, vector[at]));
    squares += (vector[at] - whole[at] * step) * (vector[at] - whole[at] * step);
  }
  return {step, length, std::sqrt(squares) + 1e-4f * length};  // the rest covers float32's own rounding
}

// Entries side by side, `span` to a panel.
struct Panels {
  int64_t span, pairs, entries;
  std::vector<int8_t> cells;       // [panel, pair of dimensions, span, 2]
  std::vector<uint16_t> starts;    // take the offset back out of each sum
  std::vector<float> steps, lengths, errors, bases;

  Panels(const ResidualSearch& task, int64_t span)
      : span(span), pairs((task.width + 1) / 2), entries((task.entries + span - 1) / span * span),
        cells(entries * pairs * 2), starts(entries), steps(entries), lengths(entries), errors(entries),
        bases(entries, -INFINITY) {
    int32_t whole[kWidestRow];
    for (int64_t entry = 0; entry < task.entries; ++entry) {
      const float* vector = task.codebook + entry * task.width;
      // At most 63, so that a pair of products cannot saturate.
      const Rounded rounded = round_off(vector, task.width, 63, whole);
      int8_t* column = cells.data() + (entry / span * pairs * span + entry % span) * 2;
      for (int64_t at = 0; at < task.width; ++at)
        column[at / 2 * span * 2 + at % 2] = whole[at], starts[entry] -= kOffset * whole[at];
      steps[entry] = rounded.step, lengths[entry] = rounded.length, errors[entry] = rounded.error;
      bases[entry] = -dot(vector, vector, task.width) / 2;
    }
  }
};

struct ShortlistJob {
  const ResidualSearch& task;
  const Panels& panels;

  template <int W>
  RAWMED_INLINE void bound(const int32_t* rows, const Rounded* rounded, int64_t first, float* bounds) const {
    Shorts<W> sums[kRows][2], halves[2];
    std::memcpy(halves, panels.starts.data() + first, sizeof halves);
    for (auto& row : sums) row[0] = halves[0], row[1] = halves[1];
    const int8_t* cells = panels.cells.data() + first * panels.pairs * 2;
    for (int64_t pair = 0; pair < panels.pairs; ++pair, cells += sizeof halves) {
      Shorts<W> left, right;
      std::memcpy(&left, cells, sizeof left), std::memcpy(&right, cells + sizeof left, sizeof right);
#pragma GCC unroll 5
      for (int row = 0; row < kRows; ++row) {
        const int32_t own = rows[row * kWidestRow / 2 + pair];
        add_products(sums[row][0], own, left), add_products(sums[row][1], own, right);
      }
    }
    int16_t products[kRows][4 * W];
#pragma GCC unroll 5
    for (int row = 0; row < kRows; ++row) {
      const Shorts<W> left = sums[row][0], right = sums[row][1];
      std::memcpy(products[row], &left, sizeof left), std::memcpy(products[row] + 2 * W, &right, sizeof right);
    }
    const float *steps = &panels.steps[first], *lengths = &panels.lengths[first];
    const float *errors = &panels.errors[first], *bases = &panels.bases[first];
    for (int row = 0; row < kRows; ++row) {
      const float step = rounded[row].step, error = rounded[row].error, length = rounded[row].length + error;
      float* out = bounds + row * panels.entries + first;
#pragma omp simd
      for (int at = 0; at < 4 * W; ++at)
        out[at] = products[row][at] * step * steps[at] + bases[at] + error * lengths[at] + length * errors[at];
    }
  }

  template <int W>
  RAWMED_INLINE int64_t settle(const float* residual, const float* bounds) const {
    float top = -INFINITY, best = -INFINITY;
#pragma omp simd simdlen(32) reduction(max : top)
    for (int64_t at = 0; at < panels.entries; ++at) top = bounds[at] > top ? bounds[at] : top;
    int64_t code = 0;
    // The entry with the highest bound goes first, since its score rules out most others.
    for (const bool leaders : {true, false})
      for (int64_t first = 0; first < panels.entries; first += 4 * W) {
        const float least = leaders ? top : best;
        Ints<W> reach{};
        for (int at = 0; at < 4 * W; at += W) reach -= load<W>(bounds + first + at) >= least;
        if (sum<W>(__builtin_convertvector(reach, Floats<W>)) == 0) continue;
        for (int64_t entry = first; entry < std::min(first + 4 * W, task.entries); ++entry) {
          if (!(bounds[entry] >= least)) continue;
          const float score = dot(residual, task.codebook + entry * task.width, task.width) + panels.bases[entry];
          if (score > best || (score == best && entry < code)) best = score, code = entry;
        }
        if (leaders) break;
      }
    return code;
  }

  template <int W>
  RAWMED_INLINE void run(int64_t block, float* residuals) const {
    if constexpr (W > 4) {
      const int64_t width = task.width, first = block * kBlock, rows = std::min<int64_t>(kBlock, task.count - first);
      float* bounds = residuals + kBlock * width;
      std::copy_n(task.vectors + first * width, rows * width, residuals);
      int32_t pairs[kBlock][kWidestRow / 2] = {}, whole[kWidestRow + 1] = {};
      Rounded rounded[kBlock] = {};
      for (int64_t depth = 0; depth < task.depth; ++depth) {
        for (int64_t row = 0; row < rows; ++row) {
          rounded[row] = round_off(residuals + row * width, width, 127, whole);
          for (int64_t at = 0; at < panels.pairs; ++at)
            pairs[row][at] = 0x10001u * ((whole[2 * at] + kOffset) + 256u * (whole[2 * at + 1] + kOffset));
        }
        for (int64_t entry = 0; entry < panels.entries; entry += 4 * W)
          for (int64_t row = 0; row < rows; row += kRows)
            bound<W>(&pairs[0][0] + row * kWidestRow / 2, rounded + row, entry, bounds + row * panels.entries);
        for (int64_t row = 0; row < rows; ++row) {
          const int64_t code = settle<W>(residuals + row * width, bounds + row * panels.entries);
          task.codes[(first + row) * task.depth + depth] = code;
          for (int64_t at = 0; at < width; ++at) residuals[row * width + at] -= task.codebook[code * width + at];
        }
      }
    }
  }
};

}  // namespace

bool shortlist_search(const ResidualSearch& task, Launch launch) {
  if (launch.isa == Isa::portable || task.width < kNarrowest || task.width > kWidestRow || task.count < kFewestVectors)
    return false;
  const Panels panels(task, 4 * launch.lanes());
  for_each_item(ShortlistJob{task, panels}, (task.count + kBlock - 1) / kBlock, kBlock * (task.width + panels.entries), launch);
  return true;
}

}  // namespace rawmed
#else
bool rawmed::shortlist_search(const ResidualSearch&, Launch) { return false; }
#endif
