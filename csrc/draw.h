// The constrained draw, as far as the CPU and the GPU share it. A Row holds one row's weights, and knows how to
// sweep over them: with SIMD in constrained_draw.cpp, and with a warp in warp_row.h.
#pragma once

#include <cstring>

#include "random.h"

namespace rawmed {

struct ConstrainedDraw {
  const float* logits;      // [count, classes]
  const uint8_t* masks;     // [any, classes]
  const int64_t* mask_ids;  // [count]
  const int64_t* streams;   // [count]
  const int64_t* counters;  // [count]
  int64_t* tokens;          // [count]; -1 where nothing is legal
  int64_t count, classes, top_k;
  uint64_t seed;
  float temperature, top_p;
};

template <class To, class From>
RAWMED_SHARED To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// The largest threshold at which the weights that reach it, counted or summed, come to `target`.
// Non-negative floats sort as their bits do, so narrowing an interval of bits needs no sort.
template <bool Counted, class Row>
RAWMED_SHARED float threshold_for(const Row& row, float all, float target, float guess) {
  int32_t low = 0, high = 0x3F800001, probe = same_bits<int32_t>(guess);  // the heaviest weight is 1
  float surplus = all - target, shortfall = target;
  while (high - low > 1) {
    probe = probe <= low ? low + 1 : probe >= high ? high - 1 : probe;
    const float reached = row.template reaching<Counted>(same_bits<float>(probe));
    if (reached >= target) low = probe, surplus = reached - target;
    else high = probe, shortfall = target - reached;
    if (Counted && reached == target) break;
    const float share = surplus / (surplus + shortfall), eighth = 0.125f;
    // While nothing bounds it from below, the interval is mostly empty, so the probe steps down by a factor of 4.
    const bool steps = low == 0 && high > 0x38000000;
    const float inside = share < eighth ? eighth : share > 1 - eighth ? 1 - eighth : share;
    probe = steps ? high - 0x01000000 : low + static_cast<int32_t>(inside * (high - low));
  }
  return same_bits<float>(low);
}

template <class Row>
RAWMED_SHARED int64_t draw_row(const ConstrainedDraw& task, int64_t at, const Row& row) {
  const uint8_t* legal = task.masks + task.mask_ids[at] * task.classes;
  float total = row.weigh(task.logits + at * task.classes, legal, 1 / task.temperature);
  if (!(total > 0)) return -1;
  const float mean = total / task.classes;
  if (task.top_k > 0 && task.top_k < task.classes)
    total = row.drop_below(threshold_for<true>(row, task.classes, task.top_k, mean));
  if (task.top_p < 1) total = row.drop_below(threshold_for<false>(row, total, task.top_p * total, mean));
  return row.find(uniform(task.seed, task.streams[at], task.counters[at]) * total);
}

}  // namespace rawmed
