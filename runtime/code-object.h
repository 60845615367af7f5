// The ELF container of a code object.
#ifndef ATTN_RUNTIME_CODE_OBJECT_H
#define ATTN_RUNTIME_CODE_OBJECT_H

#include <attn/device.h>

bool is_elf(const void *image, size_t bytes);
// Whether the image is a whole, linked AMDGPU code object. HIP is told no size, and would read
// past the end of one that is cut short.
bool code_object_check(const void *image, size_t bytes, AttnError *error);
// The contents of a checked image's section, or NULL.
const char *code_object_section(const void *image, const char *name, size_t *size);

#endif
