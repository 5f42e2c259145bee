// Nearest-codebook search over all depths at once. Distances live in registers and are never stored.
#include <algorithm>
#include <limits>
#include <vector>

#include "kernels.h"

namespace rawmed {
namespace {

constexpr int kRows = 6;    // vectors scored together: with two registers of entries each, 12 accumulators
constexpr int kBlock = 48;  // vectors that share one pass over the codebook

struct SearchJob {
  const ResidualSearch& task;
  const float* panels;  // [panel, width + 1, 2 W]: entries side by side, led by -|entry|^2 / 2
  int64_t panel_count;

  template <int W>
  RAWMED_INLINE void score_panel(const float* residuals, int64_t panel, Floats<W>* best, Ints<W>* winner) const {
    const int64_t width = task.width;
    const float* entries = panels + panel * (width + 1) * 2 * W;
    Floats<W> scores[kRows][2];
    for (auto& row : scores) row[0] = load<W>(entries), row[1] = load<W>(entries + W);
    for (int64_t at = 0; at < width; ++at) {
      entries += 2 * W;
      const Floats<W> left = load<W>(entries), right = load<W>(entries + W);
#pragma GCC unroll 6
      for (int row = 0; row < kRows; ++row) {
        const float value = residuals[row * width + at];
        scores[row][0] += value * left;
        scores[row][1] += value * right;
      }
    }
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row)
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half) {
        const Ints<W> better = scores[row][half] > best[row];
        best[row] = (Floats<W>)(((Ints<W>)scores[row][half] & better) | ((Ints<W>)best[row] & ~better));
        winner[row] = (static_cast<int32_t>((2 * panel + half) * W) & better) | (winner[row] & ~better);
      }
  }

  template <int W>
  RAWMED_INLINE void run(int64_t block, float* residuals) const {
    const int64_t width = task.width, first = block * kBlock;
    const int64_t rows = std::min<int64_t>(kBlock, task.count - first);
    std::fill_n(residuals, kBlock * width, 0.0f);
    std::copy_n(task.vectors + first * width, rows * width, residuals);
    for (int64_t depth = 0; depth < task.depth; ++depth) {
      Floats<W> best[kBlock];
      Ints<W> winner[kBlock] = {};
      for (auto& lanes : best) lanes = splat<W>(-std::numeric_limits<float>::infinity());
      for (int64_t panel = 0; panel < panel_count; ++panel)
        for (int64_t row = 0; row < rows; row += kRows)
          score_panel<W>(residuals + row * width, panel, best + row, winner + row);
      for (int64_t row = 0; row < rows; ++row) {
        int64_t code = winner[row][0];
        float top = best[row][0];
        for (int lane = 1; lane < W; ++lane) {
          const int64_t other = winner[row][lane] + lane;
          if (best[row][lane] > top || (best[row][lane] == top && other < code)) top = best[row][lane], code = other;
        }
        task.codes[(first + row) * task.depth + depth] = code;
        for (int64_t at = 0; at < width; ++at) residuals[row * width + at] -= task.codebook[code * width + at];
      }
    }
  }
};

}  // namespace

void residual_search(const ResidualSearch& task, Launch launch) {
  if (shortlist_search(task, launch)) return;
  const int64_t span = 2 * launch.lanes(), panel_count = (task.entries + span - 1) / span;
  std::vector<float> panels(panel_count * (task.width + 1) * span);
  for (int64_t entry = 0; entry < panel_count * span; ++entry) {
    float* column = panels.data() + (entry / span) * (task.width + 1) * span + entry % span;
    if (entry >= task.entries) {
      column[0] = -std::numeric_limits<float>::infinity();
      continue;
    }
    double squares = 0;
    for (int64_t at = 0; at < task.width; ++at) {
      const float value = column[(at + 1) * span] = task.codebook[entry * task.width + at];
      squares += static_cast<double>(value) * value;
    }
    column[0] = static_cast<float>(-squares / 2);
  }
  const SearchJob job{task, panels.data(), panel_count};
  for_each_item(job, (task.count + kBlock - 1) / kBlock, kBlock * task.width, launch);
}

}  // namespace rawmed
