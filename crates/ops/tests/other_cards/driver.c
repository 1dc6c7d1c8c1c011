// A stand-in for NVIDIA's driver. It runs no kernel, and ends the process if a call breaks a limit of the card, or mixes
// two devices. STAND_IN_CARDS lists the devices' architectures. The limits are those of the CUDA programming guide.
#include <elf.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition, ...) \
  if (!(condition)) fprintf(stderr, "stand-in driver: " __VA_ARGS__), fprintf(stderr, " (%s)\n", #condition), exit(1)
#define MIN(a, b) ((a) < (b) ? (a) : (b))

enum { REGISTERS = 65536, DEFAULT_SHARED = 48 << 10, LARGEST_CLUSTER = 8, NOT_FOUND = 500 };

typedef struct {
  int architecture, multiprocessors, threads, blocks, shared_kibibytes;
} Card;

static const Card CARDS[] = {
    {70, 80, 2048, 32, 96},    // V100
    {75, 40, 1024, 16, 64},    // T4
    {86, 82, 1536, 16, 100},   // RTX 3090
    {120, 170, 1536, 24, 100}, // RTX 5090
    {190, 170, 1536, 24, 100}, // one that no compiler knows
};

// A context is a device's address. So is the start of a stream.
static Card devices[8];
static int device_count;
static __thread Card* contexts[16];
static __thread int depth;

typedef struct {
  Card* device;
  const unsigned char* image;
} Module;

typedef struct {
  Card* device;
  char name[64];
  int registers, most_threads, static_shared, most_dynamic_shared;
} Function;

typedef struct {
  unsigned id, padding, value[16];
} Attribute;

typedef struct {
  unsigned grid[3], block[3], shared;
  Card** stream;
  Attribute* attributes;
  unsigned attribute_count;
} Launch;

static Card* current(void) {
  REQUIRE(depth > 0, "no context is current");
  return contexts[depth - 1];
}

static int reserved_shared(const Card* card) { return card->architecture >= 80 ? 1024 : 0; }
static int most_shared(const Card* card) { return (card->shared_kibibytes << 10) - reserved_shared(card); }

static int on_current_device(Card** stream) {
  REQUIRE(*stream == current(), "a stream of another device");
  return 0;
}

int cuInit(unsigned flags) {
  device_count = 0;
  for (char* rest = getenv("STAND_IN_CARDS"); *rest;) {
    const long architecture = strtol(rest, &rest, 10);
    for (size_t at = 0; at < sizeof CARDS / sizeof *CARDS; at++)
      if (CARDS[at].architecture == architecture) devices[device_count++] = CARDS[at];
  }
  return 0;
}

// NVRTC 13 asks the driver for its private functions, and does without them.
int cuGetExportTable(const void** table, const void* id) { return *table = NULL, NOT_FOUND; }
int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
int cuDeviceGetCount(int* count) { return *count = device_count, 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char* name, int length, int device) { return snprintf(name, length, "Stand-in %d", device), 0; }

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  const Card* card = &devices[device];
  switch (attribute) {
    case 16: return *value = card->multiprocessors, 0;
    case 39: return *value = card->threads, 0;
    case 75: return *value = card->architecture / 10, 0;
    case 76: return *value = card->architecture % 10, 0;
    case 97: return *value = most_shared(card), 0;
    case 120: return *value = card->architecture >= 90, 0;
    default: return 1;
  }
}

int cuDevicePrimaryCtxRetain(Card** context, int device) { return *context = &devices[device], 0; }
int cuCtxGetCurrent(Card** context) { return *context = depth ? current() : NULL, 0; }
int cuCtxPushCurrent_v2(Card* context) { return contexts[depth++] = context, 0; }
int cuCtxPopCurrent_v2(Card** context) { return *context = current(), depth--, 0; }
int cuThreadExchangeStreamCaptureMode(int* mode) { return 0; }

int cuStreamCreate(Card*** stream, unsigned flags) { return *stream = malloc(sizeof(Card*)), **stream = current(), 0; }
int cuStreamIsCapturing(Card** stream, int* status) { return *status = 0, 0; }
int cuStreamSynchronize(Card** stream) { return on_current_device(stream); }
int cuStreamDestroy_v2(Card** stream) { return free(stream), 0; }
int cuEventCreate(Card*** event, unsigned flags) { return cuStreamCreate(event, flags); }
int cuEventRecord(Card** event, Card** stream) { return on_current_device(event) + on_current_device(stream); }
int cuEventSynchronize(Card** event) { return 0; }
int cuEventDestroy_v2(Card** event) { return free(event), 0; }

// Device memory is the host's, and starts as zeros.
int cuMemAllocFromPoolAsync(void** at, size_t bytes, Card* pool, Card** stream) {
  REQUIRE(pool == *stream, "a pool of another device");
  return *at = calloc(bytes, 1), on_current_device(stream);
}

// The device's number is the fourth word of a pool's properties.
int cuMemPoolCreate(Card** pool, const int* properties) { return *pool = &devices[properties[3]], 0; }
int cuMemPoolSetAttribute(Card* pool, int attribute, void* value) { return 0; }
int cuMemFreeAsync(void* at, Card** stream) { return free(at), on_current_device(stream); }
int cuMemHostAlloc(void** at, size_t bytes, unsigned flags) { return *at = malloc(bytes), 0; }
int cuMemHostGetDevicePointer_v2(void** at, void* host, unsigned flags) { return *at = host, 0; }

int cuMemsetD8Async(void* at, unsigned char value, size_t bytes, Card** stream) {
  return memset(at, value, bytes), on_current_device(stream);
}

static int copy(void* to, const void* from, size_t bytes, Card** stream) {
  return memcpy(to, from, bytes), on_current_device(stream);
}

int cuMemcpyHtoDAsync_v2(void*, const void*, size_t, Card**) __attribute__((alias("copy")));
int cuMemcpyDtoHAsync_v2(void*, const void*, size_t, Card**) __attribute__((alias("copy")));
int cuMemcpyDtoDAsync_v2(void*, const void*, size_t, Card**) __attribute__((alias("copy")));

static const Elf64_Shdr* section(const unsigned char* image, const char* prefix, const char* name) {
  const Elf64_Ehdr* header = (const Elf64_Ehdr*)image;
  const Elf64_Shdr* sections = (const Elf64_Shdr*)(image + header->e_shoff);
  char wanted[128];
  snprintf(wanted, sizeof wanted, "%s%s", prefix, name);
  for (int at = 0; at < header->e_shnum; at++)
    if (!strcmp((const char*)image + sections[header->e_shstrndx].sh_offset + sections[at].sh_name, wanted))
      return &sections[at];
  return NULL;
}

// The words of the first record of a kind in an .nv.info section, among those about `symbol` unless that is negative.
static const uint32_t* record(const unsigned char* image, const Elf64_Shdr* info, int kind, long symbol) {
  const unsigned char *at = image + info->sh_offset, *end = at + info->sh_size;
  for (; at < end; at += 4 + (at[0] == 4 ? at[2] | at[3] << 8 : 0)) {
    const uint32_t* words = (const uint32_t*)(at + 4);
    if (at[1] == kind && (symbol < 0 || words[0] == symbol)) return words;
  }
  return NULL;
}

int cuModuleLoadData(Module** module, const unsigned char* image) {
  *module = calloc(1, sizeof(Module));
  (*module)->device = current();
  if (memcmp(image, ELFMAG, SELFMAG)) {
    const char* target = strstr((const char*)image, ".target sm_");
    REQUIRE(target && atoi(target + strlen(".target sm_")) <= current()->architecture, "neither a cubin nor usable PTX");
    return 0;
  }
  const Elf64_Ehdr* header = (const Elf64_Ehdr*)image;
  const int architecture = header->e_flags >> (header->e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 255;
  REQUIRE(architecture == current()->architecture, "a cubin for sm_%d", architecture);
  // The tables of sections and of segments come last.
  const size_t sections_end = header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr);
  (*module)->image = memcpy(malloc(sections_end), image, sections_end);
  return 0;
}

int cuModuleGetFunction(Function** found, Module* module, const char* name) {
  enum { MAX_THREADS = 0x05, REGISTER_COUNT = 0x2f };
  Function* function = *found = malloc(sizeof(Function));
  *function = (Function){module->device, "", 32, 1024, 0, DEFAULT_SHARED};
  snprintf(function->name, sizeof function->name, "%s", name);
  const unsigned char* image = module->image;
  if (!image) return 0;
  const Elf64_Shdr *code = section(image, ".text.", name), *shared = section(image, ".nv.shared.", name);
  REQUIRE(code, "there is no kernel %s", name);
  const uint32_t* registers = record(image, section(image, ".nv.info", ""), REGISTER_COUNT, code->sh_info & 0xffffff);
  const uint32_t* bound = record(image, section(image, ".nv.info.", name), MAX_THREADS, -1);
  REQUIRE(registers, "the cubin does not count the registers of %s", name);
  function->registers = registers[1];
  if (bound) function->most_threads = bound[0] * bound[1] * bound[2];
  // From sm_90 on, the section includes what the driver reserves.
  if (shared && shared->sh_size) function->static_shared = shared->sh_size - (module->device->architecture >= 90) * 1024;
  function->most_dynamic_shared -= function->static_shared;
  return 0;
}

int cuFuncGetAttribute(int* value, int attribute, Function* function) {
  return *value = function->static_shared, attribute != 1;
}

int cuFuncSetAttribute(Function* function, int attribute, int value) {
  if (attribute != 8) return function->device->architecture < 90;
  REQUIRE(value >= 0 && function->static_shared + value <= most_shared(function->device), "%s", function->name);
  return function->most_dynamic_shared = value, 0;
}

static int blocks_at_once(const Function* function, int threads, size_t dynamic_shared) {
  const Card* card = function->device;
  if (threads > function->most_threads || dynamic_shared > (size_t)function->most_dynamic_shared) return 0;
  // Each quarter of a multiprocessor has its own registers, and hands them out in units of 256.
  const int warps = (threads + 31) / 32, warp_registers = (function->registers * 32 + 255) / 256 * 256;
  const int by_warps = MIN(REGISTERS / 4 / warp_registers * 4, card->threads / 32) / warps;
  const int shared = (function->static_shared + dynamic_shared + reserved_shared(card) + 127) / 128 * 128;
  return MIN(MIN(by_warps, card->blocks), shared ? (card->shared_kibibytes << 10) / shared : card->blocks);
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* count, Function* function, int threads, size_t shared) {
  return *count = blocks_at_once(function, threads, shared), 0;
}

int cuOccupancyMaxActiveClusters(int* count, Function* function, const Launch* launch) {
  const int cluster = launch->attributes[0].value[0], each = blocks_at_once(function, launch->block[0], launch->shared);
  return *count = cluster > LARGEST_CLUSTER ? 0 : each * (function->device->multiprocessors / cluster), 0;
}

int cuLaunchKernelEx(const Launch* launch, Function* function, void** arguments, void** extra) {
  enum { COOPERATIVE = 2, CLUSTER = 4, EARLY = 6 };
  const Card* card = function->device;
  char what[256];
  snprintf(what, sizeof what, "%s on sm_%d, with %u x %u x %u blocks of %u threads, %d registers and %d + %u bytes",
           function->name, card->architecture, launch->grid[0], launch->grid[1], launch->grid[2], launch->block[0],
           function->registers, function->static_shared, launch->shared);
  REQUIRE(card == current() && *launch->stream == card, "%s", what);
  REQUIRE(launch->grid[0] <= INT32_MAX && launch->grid[1] <= 65535 && launch->grid[2] <= 65535, "%s", what);
  const long resident = blocks_at_once(function, launch->block[0], launch->shared) * card->multiprocessors;
  REQUIRE(resident > 0, "%s", what);
  for (const Attribute* each = launch->attributes; each < launch->attributes + launch->attribute_count; each++) {
    const long blocks = (long)launch->grid[0] * launch->grid[1] * launch->grid[2];
    REQUIRE(each->id != COOPERATIVE || blocks <= resident, "%s", what);
    REQUIRE((each->id != CLUSTER && each->id != EARLY) || card->architecture >= 90, "%s", what);
    REQUIRE(each->id != CLUSTER || (each->value[0] <= LARGEST_CLUSTER && launch->grid[0] % each->value[0] == 0), "%s", what);
  }
  printf("launched %s\n", what);
  return 0;
}
