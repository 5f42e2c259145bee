// Python bindings. Shapes and indices are checked here, so that no call can read outside a buffer.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <string>
#include <vector>

#include "kernels.h"

namespace py = pybind11;
using namespace rawmed;

namespace {

template <class T>
using Array = py::array_t<T, py::array::c_style>;

void require(bool holds, const char* message) {
  if (!holds) throw py::value_error(message);
}

template <class Index>
void require_indices(const Array<Index>& indices, int64_t count, int64_t limit, const char* message) {
  require(indices.ndim() == 1 && indices.size() == count, message);
  require(std::all_of(indices.data(), indices.data() + count, [=](int64_t at) { return 0 <= at && at < limit; }), message);
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names{"portable", "avx2", "avx512"};
  names.resize(static_cast<int>(best_isa()) + 1);
  return names;
}

Launch launch_on(const std::string& isa, int threads) {
  static const auto names = instruction_sets();
  const auto found = std::find(names.begin(), names.end(), isa);
  require(found != names.end(), "this processor lacks that instruction set");
  return {static_cast<Isa>(found - names.begin()), std::max(threads, 1)};
}

Array<int64_t> search(Array<float> vectors, Array<float> codebook, int64_t depth, const std::string& isa, int threads) {
  require(vectors.ndim() == 2 && codebook.ndim() == 2 && vectors.shape(1) == codebook.shape(1), "widths differ");
  require(codebook.shape(0) > 0 && depth > 0, "the codebook and the depth must not be empty");
  Array<int64_t> codes({static_cast<int64_t>(vectors.shape(0)), depth});
  const ResidualSearch task{vectors.data(),   codebook.data(),   codes.mutable_data(), vectors.shape(0),
                            vectors.shape(1), codebook.shape(0), depth};
  const Launch launch = launch_on(isa, threads);
  {
    py::gil_scoped_release release;
    residual_search(task, launch);
  }
  return codes;
}

template <class Cell>
Array<float> attend(Array<float> qkv, Array<Cell> cache, Array<int64_t> rows, Array<int64_t> positions, int64_t window,
                    const std::string& isa, int threads) {
  require(qkv.ndim() == 4 && qkv.shape(1) == 3 && cache.ndim() == 5 && cache.shape(0) == 2, "wrong shapes");
  const int64_t count = qkv.shape(0), heads = qkv.shape(2), width = qkv.shape(3), capacity = cache.shape(3);
  require(cache.shape(2) == heads && cache.shape(4) == width, "the cache has other heads");
  require(0 < window && window <= capacity, "the window must fit the cache");
  require_indices(rows, count, cache.shape(1), "rows must index the cache");
  require_indices(positions, count, INT64_MAX, "positions must not be negative");
  Array<float> out({count, heads, width});
  Cell* keys = cache.mutable_data();
  const DecodeAttention<Cell> task{qkv.data(), keys,  keys + cache.size() / 2, rows.data(), positions.data(),
                                   out.mutable_data(), count, heads, width, capacity, window};
  const Launch launch = launch_on(isa, threads);
  {
    py::gil_scoped_release release;
    decode_attention(task, launch);
  }
  return out;
}

Array<int64_t> draw(Array<float> logits, Array<uint8_t> masks, Array<int64_t> mask_ids, uint64_t seed,
                    Array<int64_t> streams, Array<int64_t> counters, float temperature, int64_t top_k, float top_p,
                    const std::string& isa, int threads) {
  require(logits.ndim() == 2 && masks.ndim() == 2 && logits.shape(1) == masks.shape(1), "masks must match the logits");
  const int64_t count = logits.shape(0);
  require_indices(mask_ids, count, masks.shape(0), "mask ids must index the masks");
  require(streams.size() == count && counters.size() == count, "every row needs a stream and a counter");
  require(temperature > 0 && top_p > 0, "temperature and top_p must be positive");
  Array<int64_t> tokens(count);
  const ConstrainedDraw task{logits.data(), masks.data(), mask_ids.data(), streams.data(), counters.data(),
                             tokens.mutable_data(), count, logits.shape(1), top_k, seed, temperature, top_p};
  const Launch launch = launch_on(isa, threads);
  {
    py::gil_scoped_release release;
    constrained_draw(task, launch);
  }
  return tokens;
}

Array<float> multiply(Array<float> rows, Array<int16_t> weights, Array<float> steps, int threads) {
  require(rows.ndim() == 2 && weights.ndim() == 4 && weights.shape(2) == kPanel && weights.shape(3) == 2, "wrong shapes");
  require(rows.shape(1) == 2 * weights.shape(1) && steps.size() == weights.shape(0) * kPanel, "widths differ");
  Array<float> out({rows.shape(0), steps.size()});
  const IntegerProduct task{rows.data(),   weights.data(), steps.data(),    out.mutable_data(),
                            rows.shape(0), rows.shape(1),  weights.shape(0)};
  const Launch launch = launch_on("avx2", threads);
  {
    py::gil_scoped_release release;
    integer_product(task, launch.threads);
  }
  return out;
}

py::tuple nearest(Array<int64_t> starts, Array<int64_t> members, Array<float> sizes, Array<int64_t> holder_starts,
                  Array<int32_t> holders, Array<float> other_sizes, bool jaccard, const std::string& isa) {
  const int64_t count = sizes.size();
  require(other_sizes.size() > 0 && holder_starts.size() > 0, "there is no other set");
  require_indices(starts, count + 1, members.size() + 1, "starts must index the members");
  require_indices(members, members.size(), holder_starts.size() - 1, "members must have holders");
  require_indices(holder_starts, holder_starts.size(), holders.size() + 1, "starts must index the holders");
  require_indices(holders, holders.size(), other_sizes.size(), "holders must be among the other sets");
  Array<int64_t> found(count);
  Array<float> scores(count);
  const NearestSet task{starts.data(), members.data(), sizes.data(), holder_starts.data(), holders.data(), other_sizes.data(),
                        found.mutable_data(), scores.mutable_data(), count, other_sizes.size(), jaccard};
  const Launch launch = launch_on(isa, 1);  // its callers run side by side
  {
    py::gil_scoped_release release;
    nearest_set(task, launch);
  }
  return py::make_tuple(found, scores);
}

template <class Cell>
void define_attention(py::module_& module) {
  // The cache is written in place, so it must never be converted to a copy.
  module.def("decode_attention", attend<Cell>, py::arg("qkv"), py::arg("cache").noconvert(), py::arg("rows"),
             py::arg("positions"), py::arg("window"), py::arg("isa"), py::arg("threads"));
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  module.def("instruction_sets", instruction_sets);
  module.def("residual_search", search);
  module.def("constrained_draw", draw);
  module.def("uniform", py::vectorize([](uint64_t seed, int64_t stream, int64_t at) { return uniform(seed, stream, at); }));
  module.def("nearest_set", nearest);
  module.def("integer_product", multiply);
  define_attention<float>(module);
  define_attention<uint16_t>(module);
}
