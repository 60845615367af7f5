// Chooses the waves, the tiles and the pipeline of one forward kernel.
#ifndef ATTN_CODEGEN_SCHEDULE_FORWARD_SCHEDULE_H
#define ATTN_CODEGEN_SCHEDULE_FORWARD_SCHEDULE_H

#include "codegen/schedule/forward.h"

// Where few rows decode from an 8-bit cache, the one wave that has them also widens its part of
// each tile, and the others wait for it. Workgroups of as few waves as can hold a tile do not wait.
bool suits_lone_waves(const Target *target, const Problem *problem);
// Fills in the schedule, the fragments, the rows and the output's width.
bool choose_forward_kernel(const Program *program, Forward *forward);
// All but its grid.
Launch forward_launch(Program *program, const Forward *forward);

#endif
