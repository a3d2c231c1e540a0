// Runs a kernel's blocks on a CPU, with a fibre for each thread. A fibre runs until it has to wait,
// so without a barrier that it needs, a result depends on the order of the threads.
// This is built as libcuda.so.1, and hands cuda-bindings the functions of driver.py.
#undef _FORTIFY_SOURCE  // which forbids a jump to another stack
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include "block.h"

enum { WARP = 32, MOST_THREADS = 1024, STACK = 1 << 18, SCRATCH = 1 << 16, UNSET = 0xff };

struct Barrier { int arrived, round; };

Index blockIdx, threadIdx;
float scratch[SCRATCH];

static struct Fibre {
  jmp_buf paused;
  Barrier* barrier;  // at which it waits for `round` to end, if any
  int round;
  bool exists, has_ended;
  float offered[2];
  char stack[STACK];
} fibres[MOST_THREADS];
static jmp_buf scheduler;
static Barrier block, warps[MOST_THREADS / WARP];
static int block_size;
static void (*kernel)(const void*);
static const void* argument;

static void pause_here() {
  if (!_setjmp(fibres[threadIdx.x].paused)) _longjmp(scheduler, 1);
}

static void wait_at(Barrier& barrier, int threads) {
  fibres[threadIdx.x].barrier = &barrier, fibres[threadIdx.x].round = barrier.round;
  if (++barrier.arrived == threads) barrier = {0, barrier.round + 1};
  pause_here();
}

void __syncthreads() { wait_at(block, block_size); }

float __shfl_xor_sync(unsigned, float own, int gap) {
  Barrier& warp = warps[threadIdx.x / WARP];
  const int turn = warp.round % 2;  // A quick thread makes its next offer before this one is read.
  fibres[threadIdx.x].offered[turn] = own;
  wait_at(warp, WARP);
  return fibres[threadIdx.x ^ gap].offered[turn];
}

static void serve() {
  for (;; pause_here()) kernel(argument), fibres[threadIdx.x].has_ended = true;
}

static void resume(Fibre& fibre) {
  if (_setjmp(scheduler)) return;
  if (fibre.exists) _longjmp(fibre.paused, 1);
  ucontext_t start;
  getcontext(&start);
  start.uc_stack.ss_sp = fibre.stack, start.uc_stack.ss_size = STACK, fibre.exists = true;
  makecontext(&start, serve, 0);
  setcontext(&start);
}

// Returns whether every thread ended. Each warp goes as far as it can before the next has a turn.
static bool run_block(bool is_reversed) {
  for (int n = 0; n < block_size; n++) fibres[n].has_ended = false, fibres[n].barrier = nullptr;
  int ended = 0;
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (int first = 0; first < block_size; first += WARP)
      for (bool is_moving = true; is_moving;) {
        is_moving = false;
        for (int n = first; n < first + WARP; n++) {
          Fibre& fibre = fibres[threadIdx.x = is_reversed ? block_size - 1 - n : n];
          if (fibre.has_ended || (fibre.barrier && fibre.barrier->round == fibre.round)) continue;
          resume(fibre);
          ended += fibre.has_ended, has_moved = is_moving = true;
        }
      }
  }
  return ended == block_size;
}

// Returns false if threads wait for ever, or write past the `bytes` of shared memory.
extern "C" bool launch(void (*entry)(const void*), const void* given, unsigned blocks, int threads,
                       int bytes, bool is_reversed) {
  kernel = entry, argument = given, block_size = threads;
  const unsigned char* beyond = (unsigned char*) scratch + bytes;
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
    memset(scratch, UNSET, bytes + 1024);  // NaN
    if (!run_block(is_reversed) || *beyond != UNSET || memcmp(beyond, beyond + 1, 1023)) return false;
  }
  return true;
}

void* (*find_function)(const char* name);

extern "C" int cuGetProcAddress_v2(const char* name, void** function, int, long long, int*) {
  *function = find_function(name);
  return 0;
}
