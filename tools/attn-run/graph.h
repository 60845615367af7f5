// A graph: its code object, and its results by the reference interpreter.
#ifndef ATTN_RUN_GRAPH_H
#define ATTN_RUN_GRAPH_H

#include "array.h"
#include "options.h"
#include <attn/runtime.h>

typedef struct Graph {
  const Options *options;
  AttnContext *context;
  AttnModule *module; // what the code object is meant to compute
} Graph;

Graph graph_parse(const Options *options, Bytes text);
void graph_destroy(Graph *graph);
// With --backward, this also changes the module into its gradient. device may be NULL.
AttnProgram *graph_compile(Graph *graph, const char *target, AttnDevice *device);
// Gives an array for each of the function's results.
Array *graph_evaluate(const Graph *graph, const AttnFunction *function, const Array *inputs);

#endif
