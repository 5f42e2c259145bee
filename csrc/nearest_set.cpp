// For each set, the most similar of many others. Shared members are counted through an inverted index, a set at a time.
#include <algorithm>
#include <cmath>

#include "kernels.h"

namespace rawmed {
namespace {

struct NearestJob {
  const NearestSet& task;

  template <int W>
  RAWMED_INLINE void run(int64_t set, float* __restrict scores) const {
    const int64_t others = task.others;
    const float own = task.sizes[set], *__restrict sizes = task.other_sizes;
    std::fill_n(scores, others, 0.0f);
    for (int64_t at = task.starts[set]; at < task.starts[set + 1]; ++at) {
      const int32_t* holder = task.holders + task.holder_starts[task.members[at]];
      for (const int32_t* end = task.holders + task.holder_starts[task.members[at] + 1]; holder < end; ++holder) ++scores[*holder];
    }
    const bool jaccard = task.jaccard;
    float best = -INFINITY;
#pragma omp simd reduction(max : best)
    for (int64_t other = 0; other < others; ++other) {
      const float either = own + sizes[other] - scores[other], ratio = scores[other] / either;
      scores[other] = jaccard ? ratio : scores[other] - either;
      best = scores[other] > best ? scores[other] : best;
    }
    task.nearest[set] = std::min<int64_t>(std::find(scores, scores + others, best) - scores, others - 1);
    task.scores[set] = best;
  }
};

}  // namespace

void nearest_set(const NearestSet& task, Launch launch) { for_each_item(NearestJob{task}, task.count, task.others, launch); }

}  // namespace rawmed
