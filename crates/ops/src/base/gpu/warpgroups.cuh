// Hopper's `wgmma`: a group of four warps multiplies two matrices, in the background.
// Warp w gets rows 16w to 16w + 15 of the 64, in the fragment layout of `mma.sync`.
#pragma once
#include "tensor_cores.cuh"

// The block's shared memory from the first address at which a swizzle pattern starts.
template <typename T>
__device__ inline T* stage_memory() {
  u8* const start = dynamic_shared<u8>();
  return (T*)(start + (WARPGROUP ? -shared_address(start) % 1024 : 0));
}

#if WARPGROUP
// A matrix in lines of `bytes` (32, 64 or 128), whose vectors are swizzled over eight lines. If the
// sum runs across the lines, further values of a line are `next_panel` bytes on.
__device__ inline u64 describe(const void* first, u32 bytes, u32 next_panel = 16) {
  const u64 swizzle = bytes == 128 ? 1 : bytes == 64 ? 2 : 3;
  return (shared_address(first) >> 4 & 0x3fff) | next_panel / 16 << 16 | (u64)(8 * bytes / 16) << 32 | swizzle << 62;
}

// Lets the products read what this thread has copied. A barrier must follow.
__device__ inline void publish_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
__device__ inline void open_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void close_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Keeps the compiler from moving the use of sums across this point.
__device__ inline void hold(float& sum) { asm volatile("" : "+f"(sum)); }

template <typename T, int LENGTH>
__device__ inline void hold(T (&sums)[LENGTH]) {
#pragma unroll
  for (int i = 0; i < LENGTH; i++) hold(sums[i]);
}

// Waits for all of this warp's closed products but the latest `PENDING`.
template <int PENDING = 0, typename Sums>
__device__ inline void await_products(Sums& sums) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
  if (PENDING == 0) hold(sums);
}

#define TYPES_Half ".f32.f16.f16"
#define TYPES_BFloat16 ".f32.bf16.bf16"
#define TYPES_float ""
#define PASTE(a, b) a##b
#define TYPES(feature) PASTE(TYPES_, feature)
#define STRIP(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define FOUR_STRIPS(i) STRIP(i), STRIP(i + 1), STRIP(i + 2), STRIP(i + 3)

// The operands that hold the sums of so many columns, and their names.
#define SUMS_32 FOUR_STRIPS(0)
#define SUMS_64 SUMS_32, FOUR_STRIPS(4)
#define SUMS_96 SUMS_64, FOUR_STRIPS(8)
#define SUMS_128 SUMS_96, FOUR_STRIPS(12)
#define SUMS_160 SUMS_128, FOUR_STRIPS(16)
#define SUMS_192 SUMS_160, FOUR_STRIPS(20)
#define SUMS_224 SUMS_192, FOUR_STRIPS(24)
#define SUMS_256 SUMS_224, FOUR_STRIPS(28)
#define NAMES_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_64 NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_96 NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_128 NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_160 NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define NAMES_192 NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define NAMES_224 NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"
#define NAMES_256 NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"

// sums (64 x columns) += a * b over 16 terms of half precision, which lie along the lines or ACROSS them.
#define HALF_PRODUCT(columns, a_and_b, across)                                                           \
  template <int ACROSS>                                                                                  \
  __device__ inline void start_product(float(&sums)[columns / 8][4], u64 a, u64 b) {                     \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16" TYPES(Feature) " {" NAMES_##columns \
                 "}, " a_and_b ", 1, 1, 1, " across ", " across ";"                                      \
                 : SUMS_##columns                                                                        \
                 : "l"(a), "l"(b), "n"(ACROSS));                                                         \
  }
HALF_PRODUCT(64, "%32, %33", "%34")
HALF_PRODUCT(96, "%48, %49", "%50")
HALF_PRODUCT(128, "%64, %65", "%66")
HALF_PRODUCT(192, "%96, %97", "%98")
HALF_PRODUCT(256, "%128, %129", "%130")

// The same over 8 terms of TF32 along the lines, with a warp's rows of `a` in registers. Unless it ADDS, it overwrites.
#define TF32_PRODUCT(columns, operands)                                                                  \
  template <int ADDS>                                                                                    \
  __device__ inline void start_product(float(&sums)[columns / 8][4], const u32(&a)[4], u64 b) {          \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k8.f32.tf32.tf32 {" NAMES_##columns "}, " \
                 operands ", 1, 1;"                                                                      \
                 : SUMS_##columns                                                                        \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(ADDS));                       \
  }
TF32_PRODUCT(32, "{%16, %17, %18, %19}, %20, %21")
TF32_PRODUCT(64, "{%32, %33, %34, %35}, %36, %37")
TF32_PRODUCT(96, "{%48, %49, %50, %51}, %52, %53")
TF32_PRODUCT(128, "{%64, %65, %66, %67}, %68, %69")
#else
// The other ways to multiply are done when they return.
__device__ inline void publish_copies() {}

template <int PENDING = 0, typename Sums>
__device__ inline void await_products(Sums&) {}
#endif
