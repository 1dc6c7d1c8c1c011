// What lets some warps of a Hopper block copy while others multiply: barriers in shared memory that count threads and
// bytes, bulk copies, and the handing over of registers.
#pragma once
#include "tensor_cores.cuh"

// It passes to its next phase when all arrivals and all announced bytes are in.
struct PhaseBarrier {
  u64 state;

  __device__ void expect(u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
  }

  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  // Arrives once this thread's copies from `start_copy` are done.
  __device__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(this)) : "memory");
  }

  // Arrives, and starts a copy to shared memory that the phase also waits for.
  template <typename T>
  __device__ void arrive_with_copy(T* to, const T* from) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %3;"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2], %3, [%0];" ::"r"(
            shared_address(this)),
        "r"(shared_address(to)), "l"(from), "n"((u32)sizeof(T))
        : "memory");
  }

  // Waits for the end of an even or an odd phase. The phase before the first counts as odd.
  __device__ void wait(u32 parity) {
    for (u32 done = 0; !done;) {
      asm volatile(
          "{ .reg .pred done; mbarrier.try_wait.parity.shared::cta.b64 done, [%1], %2; selp.u32 %0, 1, 0, done; }"
          : "=r"(done)
          : "r"(shared_address(this)), "r"(parity)
          : "memory");
    }
  }
};

// A place in a ring of stages, and the parity of the round.
template <u32 LENGTH>
struct RingPlace {
  u32 stage = 0, parity = 0;

  __device__ void advance(u32 steps = 1) {
    if ((stage += steps) >= LENGTH) stage -= LENGTH, parity ^= 1;
  }
};

// `__syncthreads` for the one warpgroup of a block that uses it.
__device__ inline void sync_warpgroup() { asm volatile("bar.sync 1, 128;" ::: "memory"); }

// A warpgroup's threads keep only so many registers each, or wait until they get so many from the others.
template <u32 COUNT>
__device__ inline void keep_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <u32 COUNT>
__device__ inline void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}
