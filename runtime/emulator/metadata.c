// Reads a code object's MessagePack metadata: its kernels and their arguments.
#include "runtime/emulator/device.h"

#include <stdlib.h>
#include <string.h>

typedef enum ItemKind { ITEM_NUMBER, ITEM_STRING, ITEM_ARRAY, ITEM_MAP } ItemKind;

typedef struct Item {
  ItemKind kind;
  uint64_t value; // or the number of bytes, elements or pairs that follow
} Item;

typedef struct Reader {
  const uint8_t *at, *end;
  char *strings; // as large as the note, so that each string's header leaves room for its NUL
  bool failed;
} Reader;

// Tags either hold their value, or are followed by 1 << (tag - first + log_width) bytes of it.
static const struct {
  uint8_t first, last;
  int8_t log_width;
  ItemKind kind;
} formats[] = {
    {0x00, 0x7f, -1, ITEM_NUMBER}, {0x80, 0x8f, -1, ITEM_MAP},    {0x90, 0x9f, -1, ITEM_ARRAY},
    {0xa0, 0xbf, -1, ITEM_STRING}, {0xc0, 0xc3, -1, ITEM_NUMBER}, {0xc4, 0xc6, 0, ITEM_STRING},
    {0xca, 0xcb, 2, ITEM_NUMBER},  {0xcc, 0xcf, 0, ITEM_NUMBER},  {0xd0, 0xd3, 0, ITEM_NUMBER},
    {0xd9, 0xdb, 0, ITEM_STRING},  {0xdc, 0xdd, 1, ITEM_ARRAY},   {0xde, 0xdf, 1, ITEM_MAP},
    {0xe0, 0xff, -1, ITEM_NUMBER},
};

static uint64_t read_big_endian(Reader *reader, unsigned width) {
  uint64_t value = 0;
  reader->failed |= width > (size_t)(reader->end - reader->at);
  while (!reader->failed && width--)
    value = value << 8 | *reader->at++;
  return value;
}

// After a failure every item is the number 0, so that loops end by themselves.
static Item read_item(Reader *reader) {
  unsigned tag = (unsigned)read_big_endian(reader, 1);
  for (size_t i = 0; i < COUNT_OF(formats); i++) {
    if (tag < formats[i].first || tag > formats[i].last)
      continue;
    Item item = {formats[i].kind, tag - formats[i].first};
    if (formats[i].log_width >= 0)
      item.value = read_big_endian(reader, 1U << (item.value + formats[i].log_width));
    bool fits = item.kind == ITEM_NUMBER || item.value <= (size_t)(reader->end - reader->at);
    if (fits && !reader->failed)
      return item;
  }
  reader->failed = true;
  return (Item){ITEM_NUMBER, 0};
}

static uint32_t read_kind(Reader *reader, ItemKind kind) {
  Item item = read_item(reader);
  reader->failed |= item.kind != kind || item.value > UINT32_MAX;
  return reader->failed ? 0 : (uint32_t)item.value;
}

static const char *read_string(Reader *reader) {
  uint32_t size = read_kind(reader, ITEM_STRING);
  if (reader->failed)
    return "";
  char *string = memcpy(reader->strings, reader->at, size);
  reader->at += size;
  reader->strings += size + 1;
  return string;
}

static void skip_value(Reader *reader) {
  for (uint64_t left = 1; left && !reader->failed; left--) {
    Item item = read_item(reader);
    if (item.kind == ITEM_STRING)
      reader->at += item.value;
    else if (item.kind != ITEM_NUMBER)
      left += item.kind == ITEM_MAP ? 2 * item.value : item.value;
  }
}

static AttnEmuArgument read_argument(Reader *reader) {
  AttnEmuArgument argument = {.kind = ""};
  for (uint32_t pairs = read_kind(reader, ITEM_MAP); pairs; pairs--) {
    const char *key = read_string(reader);
    if (strcmp(key, ".value_kind") == 0)
      argument.kind = read_string(reader);
    else if (strcmp(key, ".offset") == 0)
      argument.offset = read_kind(reader, ITEM_NUMBER);
    else if (strcmp(key, ".size") == 0)
      argument.size = read_kind(reader, ITEM_NUMBER);
    else
      skip_value(reader);
  }
  return argument;
}

static void read_arguments(Reader *reader, Kernel *kernel) {
  uint32_t count = read_kind(reader, ITEM_ARRAY);
  kernel->info.arguments = kernel->arguments = calloc(count + 1, sizeof *kernel->arguments);
  reader->failed |= !kernel->arguments;
  for (uint32_t i = 0; i < count && !reader->failed; i++) {
    kernel->arguments[kernel->all_argument_count++] = read_argument(reader);
    if (strncmp(kernel->arguments[i].kind, "hidden_", strlen("hidden_")) != 0)
      kernel->info.argument_count = i + 1;
  }
}

static uint32_t *number_field(AttnEmuKernel *info, const char *key) {
  const struct {
    const char *key;
    uint32_t *field;
  } fields[] = {
      {".kernarg_segment_size", &info->kernarg_bytes},
      {".max_flat_workgroup_size", &info->max_block_size},
      {".wavefront_size", &info->wave_size},
      {".vgpr_count", &info->vgprs},
      {".agpr_count", &info->agprs},
      {".sgpr_count", &info->sgprs},
      {".vgpr_spill_count", &info->spilled_vgprs},
      {".sgpr_spill_count", &info->spilled_sgprs},
      {".group_segment_fixed_size", &info->lds_bytes},
      {".private_segment_fixed_size", &info->scratch_bytes},
  };
  for (size_t i = 0; i < COUNT_OF(fields); i++)
    if (strcmp(fields[i].key, key) == 0)
      return fields[i].field;
  return NULL;
}

static void read_kernel(Reader *reader, Kernel *kernel) {
  for (uint32_t pairs = read_kind(reader, ITEM_MAP); pairs; pairs--) {
    const char *key = read_string(reader);
    uint32_t *number = number_field(&kernel->info, key);
    if (number) {
      *number = read_kind(reader, ITEM_NUMBER);
    } else if (strcmp(key, ".name") == 0) {
      kernel->info.name = read_string(reader);
    } else if (strcmp(key, ".symbol") == 0) {
      kernel->symbol = read_string(reader);
    } else if (strcmp(key, ".args") == 0 && !kernel->arguments) {
      read_arguments(reader, kernel);
    } else if (strcmp(key, ".reqd_workgroup_size") == 0) {
      reader->failed |= read_kind(reader, ITEM_ARRAY) != 3;
      for (int axis = 0; axis < 3; axis++)
        kernel->required_block[axis] = read_kind(reader, ITEM_NUMBER);
    } else {
      skip_value(reader);
    }
  }
  reader->failed |= !kernel->info.name || !kernel->symbol;
}

bool read_metadata(AttnEmuModule *module, const uint8_t *note, size_t size) {
  module->strings = calloc(size + 1, 1);
  Reader reader = {note, note + size, module->strings, !module->strings};
  for (uint32_t pairs = read_kind(&reader, ITEM_MAP); pairs; pairs--) {
    if (strcmp(read_string(&reader), "amdhsa.kernels") != 0 || module->kernels) {
      skip_value(&reader);
      continue;
    }
    uint32_t count = read_kind(&reader, ITEM_ARRAY);
    module->kernels = calloc(count + 1, sizeof *module->kernels);
    reader.failed |= !module->kernels;
    while (module->kernel_count < count && !reader.failed)
      read_kernel(&reader, &module->kernels[module->kernel_count++]);
  }
  return !reader.failed;
}
