#ifndef ATTN_RUN_EXECUTE_H
#define ATTN_RUN_EXECUTE_H

#include "array.h"
#include "machine.h"

// Launches a bound call, and gives an array for each output. Where an input's strides make its
// elements overlap, the input is changed to what the kernel saw.
Array *execute(Machine *machine, AttnCall *call, Array *inputs);

#endif
