// A row of the constrained draw as a warp sweeps it. Each lane touches only every 32nd weight, its own.
// Warp::from(value, lane) gives that lane's value, so the tests can run this on threads that stand for a warp.
#pragma once

#include <cmath>

#include "draw.h"

namespace rawmed {

constexpr int kLanes = 32;

template <class Warp>
struct WarpRow {
  float* weights;
  int64_t classes;
  int lane;

  RAWMED_SHARED float sum(float value) const {
    for (int step = 1; step < kLanes; step *= 2) value += Warp::from(value, lane ^ step);
    return value;
  }

  RAWMED_SHARED float highest(float value) const {
    for (int step = 1; step < kLanes; step *= 2) value = fmaxf(value, Warp::from(value, lane ^ step));
    return value;
  }

  RAWMED_SHARED float weigh(const float* logits, const uint8_t* legal, float coolness) const {
    float top = -INFINITY, total = 0;
    for (int64_t at = lane; at < classes; at += kLanes)
      top = fmaxf(top, weights[at] = legal[at] ? logits[at] * coolness : -INFINITY);
    top = highest(top);
    for (int64_t at = lane; at < classes; at += kLanes) total += weights[at] = expf(weights[at] - top);
    return sum(total);
  }

  template <bool Counted>
  RAWMED_SHARED float reaching(float threshold) const {
    float total = 0;
    for (int64_t at = lane; at < classes; at += kLanes) total += weights[at] < threshold ? 0 : Counted ? 1 : weights[at];
    return sum(total);
  }

  RAWMED_SHARED float drop_below(float threshold) const {
    for (int64_t at = lane; at < classes; at += kLanes)
      if (weights[at] < threshold) weights[at] = 0;
    return reaching<false>(0);
  }

  // The last class with any weight that starts at or before `remaining`.
  RAWMED_SHARED int64_t find(float remaining) const {
    int64_t found = -1;
    for (int64_t first = 0; first < classes && remaining >= 0; first += kLanes) {
      const float own = first + lane < classes ? weights[first + lane] : 0;
      float through = own;
      for (int step = 1; step < kLanes; step *= 2) {
        const float earlier = Warp::from(through, (lane - step) & (kLanes - 1));
        if (lane >= step) through += earlier;
      }
      const float before = Warp::from(through, (lane - 1) & (kLanes - 1));
      const int last = static_cast<int>(highest(own > 0 && (lane == 0 || before <= remaining) ? lane : -1));
      if (last >= 0) found = first + last;
      remaining -= Warp::from(through, kLanes - 1);
    }
    return found;
  }
};

}  // namespace rawmed
