// The CUDA draw's own arithmetic, with 32 coroutines in place of a warp's lanes.
#include <ucontext.h>

#include <vector>

#include "warp_row.h"

namespace {

using namespace rawmed;

ucontext_t home, lanes[kLanes];
int running;
float offered[kLanes];
const ConstrainedDraw* current;
float* scratch;

struct Warp {
  static void let_all_catch_up() {
    const int own = running;
    running = (own + 1) % kLanes;
    swapcontext(&lanes[own], &lanes[running]);
  }

  static float from(float value, int lane) {
    offered[running] = value;
    let_all_catch_up();
    value = offered[lane];
    let_all_catch_up();
    return value;
  }
};

void run_lane() {
  const int lane = running;
  for (int64_t at = 0; at < current->count; ++at) {
    const int64_t token = draw_row(*current, at, WarpRow<Warp>{scratch + at * current->classes, current->classes, lane});
    if (lane == 0) current->tokens[at] = token;
  }
}

}  // namespace

// Lane 0 is the first to finish, and it has then written every token.
extern "C" void draw_on_host(const ConstrainedDraw* task, float* weights) {
  std::vector<char> stacks(kLanes << 16);
  current = task, scratch = weights, running = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    getcontext(&lanes[lane]);
    lanes[lane].uc_stack = {stacks.data() + (lane << 16), 0, 1 << 16};
    lanes[lane].uc_link = &home;
    makecontext(&lanes[lane], run_lane, 0);
  }
  swapcontext(&home, &lanes[0]);
}
