// The CPU kernels. rawmed/kernels/ has the reference that defines each one.
#pragma once

#include "draw.h"
#include "simd.h"

namespace rawmed {

struct ResidualSearch {
  const float* vectors;   // [count, width]
  const float* codebook;  // [entries, width]
  int64_t* codes;         // [count, depth]
  int64_t count, width, entries, depth;
};
void residual_search(const ResidualSearch& task, Launch launch);
// The same codes by way of an 8-bit shortlist. Returns false, having done nothing, where that would not pay.
bool shortlist_search(const ResidualSearch& task, Launch launch);

// Cell is float, or uint16_t for bfloat16.
template <class Cell>
struct DecodeAttention {
  const float* qkv;          // [count, 3, heads, width]
  Cell *keys, *values;       // [rows, heads, capacity, width]; position p is kept at p % capacity
  const int64_t* rows;       // [count]
  const int64_t* positions;  // [count]
  float* out;                // [count, heads, width]
  int64_t count, heads, width, capacity, window;
};
template <class Cell>
void decode_attention(const DecodeAttention<Cell>& task, Launch launch);

void constrained_draw(const ConstrainedDraw& task, Launch launch);

struct NearestSet {
  const int64_t *starts, *members;  // of each set, as compressed rows
  const float* sizes;               // [count]
  const int64_t* holder_starts;     // of each member: the other sets that hold it
  const int32_t* holders;
  const float* other_sizes;  // [others]
  int64_t* nearest;          // [count]
  float* scores;             // [count]
  int64_t count, others;
  bool jaccard;
};
void nearest_set(const NearestSet& task, Launch launch);

constexpr int kPanel = 16;
struct IntegerProduct {
  const float* rows;       // [count, width]
  const int16_t* weights;  // [panels, width / 2, kPanel, 2]
  const float* steps;      // [panels * kPanel]
  float* out;              // [count, panels * kPanel]
  int64_t count, width, panels;
};
void integer_product(const IntegerProduct& task, int threads);

}  // namespace rawmed
