#ifndef ATTN_TEST_FUZZ_HARNESS_H
#define ATTN_TEST_FUZZ_HARNESS_H

#include <stddef.h>
#include <stdint.h>

// Aborts when the input shows a fault.
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
// libFuzzer's own mutations.
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

#endif
