// Judges a function's results against the reference interpreter's.
#ifndef ATTN_RUN_CHECK_H
#define ATTN_RUN_CHECK_H

#include "graph.h"
#include "inputs.h"

typedef struct Verdict {
  bool passed;
  char text[512]; // what follows "ok" or "FAILED"
} Verdict;

// Gives a verdict for each result, which the caller frees.
Verdict *check_results(const Graph *graph, const AttnFunction *function, const Array *inputs,
                       const Array *results, Draw draw);

#endif
