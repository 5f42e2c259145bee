// Mask, temperature, top-k, top-p and the draw, a row at a time while the row is in cache.
#include <algorithm>
#include <cmath>

#include "kernels.h"

namespace rawmed {
namespace {

template <int W>
struct SimdRow {
  float* __restrict weights;  // with W zeros after them
  int64_t classes;

  // Sets the weights, the heaviest to 1, and returns their sum. It is 0 or NaN if nothing can be drawn.
  RAWMED_INLINE float weigh(const float* __restrict logits, const uint8_t* __restrict legal, float coolness) const {
    float* __restrict scaled = weights;
    const int64_t count = classes;
    float highest = -INFINITY;
#pragma omp simd reduction(max : highest)
    for (int64_t at = 0; at < count; ++at) {
      const float logit = logits[at];
      scaled[at] = (legal[at] ? logit : -INFINITY) * coolness;
      highest = scaled[at] > highest ? scaled[at] : highest;
    }
    return std::isfinite(highest) ? exponentiate<W>(scaled, count, highest) : 0;
  }

  template <bool Counted>
  RAWMED_INLINE float reaching(float threshold) const {
    Ints<W> count{};
    Floats<W> total{};
#pragma GCC unroll 4
    for (int64_t at = 0; at < classes; at += W) {
      const Floats<W> lanes = load<W>(weights + at);
      if (Counted) count -= lanes >= threshold;
      else total += (Floats<W>)((Ints<W>)lanes & (lanes >= threshold));
    }
    return sum<W>(Counted ? __builtin_convertvector(count, Floats<W>) : total);
  }

  RAWMED_INLINE float drop_below(float threshold) const {
    Floats<W> total{};
    for (int64_t at = 0; at < classes; at += W) {
      const Floats<W> lanes = load<W>(weights + at);
      const Floats<W> kept = (Floats<W>)((Ints<W>)lanes & (lanes >= threshold));
      store<W>(weights + at, kept);
      total += kept;
    }
    return sum<W>(total);
  }

  // Whole chunks are skipped first. Should rounding carry past the end, the last class with any weight is drawn.
  RAWMED_INLINE int64_t find(float remaining) const {
    int64_t at = 0;
    for (float chunk; at + W < classes && remaining >= (chunk = sum<W>(load<W>(weights + at))); at += W) remaining -= chunk;
    for (; at < classes - 1 && remaining >= weights[at]; ++at) remaining -= weights[at];
    while (weights[at] == 0) --at;
    return at;
  }
};

struct DrawJob {
  const ConstrainedDraw& task;

  template <int W>
  RAWMED_INLINE void run(int64_t group, float* weights) const {
    for (int64_t row = group * kGroup; row < std::min(task.count, (group + 1) * kGroup); ++row)
      task.tokens[row] = draw_row(task, row, SimdRow<W>{weights, task.classes});
  }
  static constexpr int64_t kGroup = 16;
};

}  // namespace

void constrained_draw(const ConstrainedDraw& task, Launch launch) {
  for_each_item(DrawJob{task}, (task.count + DrawJob::kGroup - 1) / DrawJob::kGroup, task.classes, launch);
}

}  // namespace rawmed
