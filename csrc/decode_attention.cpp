// One new token a row attends to its own row of the cache. Only the filled part of each row is read.
#include <algorithm>
#include <cmath>

#include "kernels.h"

namespace rawmed {
namespace {

RAWMED_INLINE void put(float* cell, float value) { *cell = value; }
RAWMED_INLINE void put(uint16_t* cell, float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  *cell = static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);  // round to nearest even
}

RAWMED_INLINE float get(const float* cell) { return *cell; }
RAWMED_INLINE float get(const uint16_t* cell) {
  const uint32_t bits = static_cast<uint32_t>(*cell) << 16;
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// Loads 2 W cells. bfloat16 cells come as the even ones and then the odd ones, which needs no shuffle.
template <int W>
RAWMED_INLINE void load_pair(const float* cells, Floats<W>& first, Floats<W>& second) {
  first = load<W>(cells), second = load<W>(cells + W);
}
template <int W>
RAWMED_INLINE void load_pair(const uint16_t* cells, Floats<W>& first, Floats<W>& second) {
  typename VectorOf<uint32_t, W>::type bits;
  std::memcpy(&bits, cells, sizeof bits);
  first = (Floats<W>)(bits << 16), second = (Floats<W>)(bits & 0xFFFF0000u);
}

// Where load_pair puts dimension `at`.
template <class Cell, int W>
RAWMED_INLINE int64_t lane_of(int64_t at, int64_t vectorised) {
  if (sizeof(Cell) == sizeof(float) || at >= vectorised) return at;
  const int64_t inside = at % (2 * W);
  return at - inside + inside / 2 + (inside % 2) * W;
}

template <class Cell>
struct AttentionJob {
  const DecodeAttention<Cell>& task;

  RAWMED_INLINE int64_t offset_of(int64_t item) const {
    return (task.rows[item / task.heads] * task.heads + item % task.heads) * task.capacity * task.width;
  }

  RAWMED_INLINE static void fetch(const Cell* cells, int64_t count) {
    for (int64_t at = 0; at < count; at += 64 / sizeof(Cell)) __builtin_prefetch(cells + at, 0, 2);
  }

  // Width is the head's width where that is known at compile time, so that the sums stay in registers, or else 0.
  template <int W, int Width>
  RAWMED_INLINE void attend(int64_t item, float* scratch) const {
    const int64_t width = Width ? Width : task.width, vectorised = width - width % (2 * W);
    const int64_t token = item / task.heads, head = item % task.heads, position = task.positions[token];
    const float* fresh = task.qkv + (token * 3 * task.heads + head) * width;
    Cell *keys = task.keys + offset_of(item), *values = task.values + offset_of(item);

    float on_stack[2 * (Width ? Width : 1)];
    float* __restrict query = Width ? on_stack : scratch;
    float* __restrict mixed = query + width;
    float* __restrict scores = scratch + 2 * width;
    const float scale = 1.0f / std::sqrt(static_cast<float>(width));
    const int64_t newest = position % task.capacity * width;
    for (int64_t at = 0; at < width; ++at) {
      query[lane_of<Cell, W>(at, vectorised)] = fresh[at] * scale;
      mixed[at] = 0;
      put(keys + newest + at, fresh[task.heads * width + at]);
      put(values + newest + at, fresh[2 * task.heads * width + at]);
    }

    const int64_t seen = std::min(position + 1, task.window), oldest = (position + 1 - seen) % task.capacity;
    // Each pass fetches what the next will read, so memory is never idle: first the values, then the next item's keys.
    const int64_t next = std::min(item + 1, task.count * task.heads - 1);
    const int64_t next_seen = std::min(task.positions[next / task.heads] + 1, task.window);
    const Cell* next_keys = task.keys + offset_of(next);
    float highest = -INFINITY;
    for (int64_t step = 0, slot = oldest; step < seen; ++step, slot = slot + 1 == task.capacity ? 0 : slot + 1) {
      const Cell* key = keys + slot * width;
      fetch(values + slot * width, width);
      Floats<W> even{}, odd{}, first, second;
      for (int64_t at = 0; at < vectorised; at += 2 * W) {
        load_pair<W>(key + at, first, second);
        even += first * load<W>(query + at);
        odd += second * load<W>(query + at + W);
      }
      float score = sum<W>(even + odd);
      for (int64_t at = vectorised; at < width; ++at) score += get(key + at) * query[at];
      scores[step] = score;
      highest = std::max(highest, score);
    }
    const float total = exponentiate<W>(scores, seen, highest);
    for (int64_t step = 0, slot = oldest; step < seen; ++step, slot = slot + 1 == task.capacity ? 0 : slot + 1) {
      const Cell* value = values + slot * width;
      if (step < next_seen) fetch(next_keys + step * width, width);
      const float weight = scores[step];
      Floats<W> first, second;
      for (int64_t at = 0; at < vectorised; at += 2 * W) {
        load_pair<W>(value + at, first, second);
        store<W>(mixed + at, load<W>(mixed + at) + weight * first);
        store<W>(mixed + at + W, load<W>(mixed + at + W) + weight * second);
      }
      for (int64_t at = vectorised; at < width; ++at) mixed[at] += weight * get(value + at);
    }
    if (next_seen > seen) fetch(next_keys + seen * width, std::min<int64_t>(next_seen - seen, 16) * width);
    for (int64_t at = 0; at < width; ++at) task.out[item * width + at] = mixed[lane_of<Cell, W>(at, vectorised)] / total;
  }

  template <int W>
  RAWMED_INLINE void run(int64_t item, float* scratch) const {
    if (task.width == 64) return attend<W, 64>(item, scratch);
    if (task.width == 32) return attend<W, 32>(item, scratch);
    attend<W, 0>(item, scratch);
  }
};

}  // namespace

template <class Cell>
void decode_attention(const DecodeAttention<Cell>& task, Launch launch) {
  for_each_item(AttentionJob<Cell>{task}, task.count * task.heads, 2 * task.width + task.window, launch);
}
template void decode_attention(const DecodeAttention<float>&, Launch);
template void decode_attention(const DecodeAttention<uint16_t>&, Launch);

}  // namespace rawmed
