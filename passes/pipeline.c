// The table of passes, and running them.
#include "passes/passes.h"

#include "passes/pass.h"
#include <attn/passes.h>

#include <string.h>

typedef struct PassInfo {
  const char *name, *summary;
  void (*run)(Pass *pass);
} PassInfo;

static const PassInfo pipeline[] = {
    {"canonicalize", "Fold, merge and drop ops; raise tables, softmax and log-sum-exp",
     canonicalize},
    {"fuse-attention", "Turn matmul, elementwise ops, softmax and matmul into attn.attention",
     fuse_attention},
    {"match-masks", "Turn what hides a score into bounds on the keys", match_masks},
    {"plain-kernels", "Turn the rest of the graph into attn.map kernels", make_plain_kernels},
};

size_t attn_pass_count(void) {
  return COUNT_OF(pipeline);
}

const char *attn_pass_name(size_t index) {
  return index < COUNT_OF(pipeline) ? pipeline[index].name : NULL;
}

const char *attn_pass_summary(size_t index) {
  return index < COUNT_OF(pipeline) ? pipeline[index].summary : NULL;
}

static bool run_pass(const PassInfo *info, Pass pass) {
  pass.module = pass.function->module;
  pass.stamps.arena = pass.scratch = arena_create(pass.module->context);
  pass.function->is_in_pass = true;
  info->run(&pass);
  pass.function->is_in_pass = false;
  arena_destroy(pass.scratch);
  return function_verify(pass.function) ||
         report_error(pass.module->context, pass.function->location,
                      "internal error: the pass '%s' made this function invalid", info->name);
}

typedef struct Run {
  Module *module;
  AttnPassOptions options;
} Run;

static const PassInfo *find_pass(Context *context, const char *name) {
  for (size_t k = 0; name && k < COUNT_OF(pipeline); k++)
    if (!strcmp(pipeline[k].name, name))
      return &pipeline[k];
  report_error(context, (Location){0}, "there is no pass named '%s'", name ? name : "");
  return NULL;
}

static bool run_passes(Arena *scratch, void *data) {
  const Run *run = data;
  const AttnPassOptions *options = &run->options;
  Module *module = run->module;
  size_t count = options->passes ? options->pass_count : COUNT_OF(pipeline);
  const PassInfo **passes = NEW(scratch, const PassInfo *, count);
  for (size_t k = 0; k < count; k++)
    if (!(passes[k] =
              options->passes ? find_pass(module->context, options->passes[k]) : &pipeline[k]))
      return false;
  for (size_t k = 0; k < count; k++) {
    for (size_t n = 0; n < module->functions.count; n++)
      if (!run_pass(passes[k], (Pass){.function = module->functions.items[n],
                                      .exact_fill = options->exact_fill}))
        return false;
    if (options->after_pass && !options->after_pass(module, passes[k]->name, options->user))
      return report_error(module->context, (Location){0}, "stopped after the pass '%s'",
                          passes[k]->name);
  }
  return true;
}

bool passes_run_default(Module *module, bool exact_fill) {
  return attn_module_run_passes(
      module, &(AttnPassOptions){.size = sizeof(AttnPassOptions), .exact_fill = exact_fill});
}

bool passes_fuse_for_gradient(Module *module) {
  static const char *const names[] = {"canonicalize", "fuse-attention"};
  for (size_t k = 0; k < COUNT_OF(names); k++)
    for (size_t n = 0; n < module->functions.count; n++)
      if (!run_pass(find_pass(module->context, names[k]),
                    (Pass){.function = module->functions.items[n], .is_for_gradient = true}))
        return false;
  return true;
}

bool attn_module_run_passes(AttnModule *module, const AttnPassOptions *options) {
  Run run = {.module = module};
  return module &&
         read_options(module->context, "AttnPassOptions", &run.options, sizeof run.options,
                      options) &&
         context_guard(module->context, run_passes, &run);
}

typedef struct GradientRun {
  Module *module;
  AttnGradientOptions options;
} GradientRun;

static bool run_differentiation(Arena *scratch, void *data) {
  const GradientRun *run = data;
  return passes_differentiate(run->module, scratch, run->options.bias_gradient);
}

bool attn_module_differentiate(AttnModule *module, const AttnGradientOptions *options) {
  GradientRun run = {.module = module};
  return module &&
         read_options(module->context, "AttnGradientOptions", &run.options, sizeof run.options,
                      options) &&
         context_guard(module->context, run_differentiation, &run);
}
