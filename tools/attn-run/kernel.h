// Launches one kernel of any code object, with the arguments that the command line spells out.
#ifndef ATTN_RUN_KERNEL_H
#define ATTN_RUN_KERNEL_H

#include "machine.h"

void run_kernel(const Options *options, Bytes image);

#endif
