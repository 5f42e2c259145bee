// Vectors of W floats, and the choice of W at run time: login and compute nodes often differ.
#pragma once

#include <cstdint>
#include <cstring>

#define RAWMED_INLINE inline __attribute__((always_inline))

namespace rawmed {

enum class Isa { portable, avx2, avx512 };

template <class T, int W>
struct VectorOf {
  typedef T type __attribute__((vector_size(W * sizeof(T))));
};
template <int W>
using Floats = typename VectorOf<float, W>::type;
template <int W>
using Ints = typename VectorOf<int32_t, W>::type;

template <int W>
RAWMED_INLINE Floats<W> load(const float* from) {
  Floats<W> lanes;
  std::memcpy(&lanes, from, sizeof lanes);
  return lanes;
}

template <int W>
RAWMED_INLINE void store(float* to, Floats<W> lanes) {
  std::memcpy(to, &lanes, sizeof lanes);
}

template <int W>
RAWMED_INLINE Floats<W> splat(float value) {
  return value - Floats<W>{};
}

template <int W>
RAWMED_INLINE float sum(Floats<W> lanes) {
  if constexpr (W == 4) {
    return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]);
  } else {
    Floats<W / 2> halves[2];
    std::memcpy(halves, &lanes, sizeof lanes);
    return sum<W / 2>(halves[0] + halves[1]);
  }
}

// e^x for x <= 0, to about 2e-7: a power of two times a polynomial in the remainder. Below -87 it gives 0.
template <int W>
RAWMED_INLINE Floats<W> exp_negative(Floats<W> x) {
  const Ints<W> underflows = x < -87.0f;
  x = (Floats<W>)((Ints<W>)x & ~underflows);
  const Ints<W> power = __builtin_convertvector(x * 1.44269504f - 0.5f, Ints<W>);
  const Floats<W> whole = __builtin_convertvector(power, Floats<W>);
  const Floats<W> r = x - whole * 0.693359375f + whole * 2.12194440e-4f;
  Floats<W> series = r * (1.0f / 720) + (1.0f / 120);
  series = series * r + (1.0f / 24);
  series = series * r + (1.0f / 6);
  series = series * r + 0.5f;
  series = series * r + 1.0f;
  series = series * r + 1.0f;
  return (Floats<W>)((Ints<W>)(series * (Floats<W>)((power + 127) << 23)) & ~underflows);
}

// Replaces each of `count` scores by e^(score - highest) and returns their sum. The buffer has W floats to spare.
template <int W>
RAWMED_INLINE float exponentiate(float* scores, int64_t count, float highest) {
  store<W>(scores + count, splat<W>(-__builtin_inff()));
  Floats<W> total{};
  for (int64_t at = 0; at < count; at += W) {
    const Floats<W> weights = exp_negative<W>(load<W>(scores + at) - highest);
    store<W>(scores + at, weights);
    total += weights;
  }
  return sum<W>(total);
}

constexpr int kWidest = 16;

#if defined(__x86_64__)
#define RAWMED_TARGET(features) __attribute__((target(features)))
inline Isa best_isa() {
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"))
    return Isa::avx512;
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? Isa::avx2 : Isa::portable;
}
#else
#define RAWMED_TARGET(features)
inline Isa best_isa() { return Isa::portable; }
#endif

template <class Job>
RAWMED_TARGET("avx512f,avx512bw,avx512dq,avx2,fma") void run_avx512(const Job& job, int64_t item, float* scratch) {
  job.template run<16>(item, scratch);
}
template <class Job>
RAWMED_TARGET("avx2,fma") void run_avx2(const Job& job, int64_t item, float* scratch) {
  job.template run<8>(item, scratch);
}
template <class Job>
void run_portable(const Job& job, int64_t item, float* scratch) {
  job.template run<4>(item, scratch);
}

struct Launch {
  Isa isa;
  int threads;
  int lanes() const { return isa == Isa::avx512 ? 16 : isa == Isa::avx2 ? 8 : 4; }
};

// Calls job.run<W>(item, scratch) for every item. Items are independent, so threads do not affect the result.
template <class Job>
void for_each_item(const Job& job, int64_t items, int64_t scratch_floats, Launch launch) {
  const auto run = launch.isa == Isa::avx512 ? run_avx512<Job>
                   : launch.isa == Isa::avx2 ? run_avx2<Job>
                                             : run_portable<Job>;
#pragma omp parallel num_threads(launch.threads) if (items > 4)
  {
    float* scratch = new float[scratch_floats + kWidest];
#pragma omp for schedule(dynamic, 4)
    for (int64_t item = 0; item < items; ++item) run(job, item, scratch);
    delete[] scratch;
  }
}

}  // namespace rawmed
