// What a compiled function is meant to give.
#include "ir/api.h"
#include "passes/passes.h"
#include <attn/passes.h>

#include <math.h>

typedef struct Reference {
  const Function *function;
  AttnPassOptions options;
  const AttnType *input_types;
  const void *const *inputs;
  void *const *results;
} Reference;

static int64_t element_count(const AttnType *type) {
  int64_t count = 1;
  for (int k = 0; k < type->rank; k++)
    count *= type->dims[k];
  return count;
}

// Returns whether there was a NaN. With no `others`, it stays.
static bool replace_nans(const AttnType *type, void *data, const void *others) {
  Element element = (Element)type->element;
  bool has_nan = false;
  for (int64_t k = element_info[element].is_float ? element_count(type) : 0; k-- > 0;) {
    if (!isnan(scalar_load(element, data, k).f))
      continue;
    has_nan = true;
    if (others)
      scalar_store(element, data, k, scalar_load(element, others, k));
  }
  return has_nan;
}

static bool interpret_after_passes(const Reference *reference, void *const *results) {
  const Module *module = reference->function->module;
  size_t position = 0;
  while (module->functions.items[position] != reference->function)
    position++;
  Module *clone = module_clone(module);
  Function *function = clone->functions.items[position];
  bool succeeded =
      passes_run_silently(function, reference->options.exact_fill) &&
      attn_function_interpret(function, reference->input_types, reference->inputs, results);
  attn_module_destroy(clone);
  return succeeded;
}

static bool evaluate(Arena *scratch, void *data) {
  const Reference *reference = data;
  const Function *function = reference->function;
  size_t count = function->body.results.count;
  AttnType *types = NEW(scratch, AttnType, count);
  if (!attn_function_interpret(function, reference->input_types, reference->inputs,
                               reference->results) ||
      !attn_function_infer_results(function, reference->input_types, types))
    return false;
  bool has_nan = false;
  for (size_t k = 0; k < count && !has_nan; k++)
    has_nan = replace_nans(&types[k], reference->results[k], NULL);
  if (!has_nan)
    return true;
  void **others = NEW(scratch, void *, count);
  for (size_t k = 0; k < count; k++)
    others[k] =
        arena_alloc(scratch, (size_t)element_count(&types[k]), attn_element_size(types[k].element));
  if (!interpret_after_passes(reference, others))
    return false;
  for (size_t k = 0; k < count; k++)
    replace_nans(&types[k], reference->results[k], others[k]);
  return true;
}

bool attn_function_reference(const AttnFunction *function, const AttnPassOptions *options,
                             const AttnType *input_types, const void *const *inputs,
                             void *const *results) {
  Reference reference = {
      .function = function, .input_types = input_types, .inputs = inputs, .results = results};
  return function &&
         read_options(function->module->context, "AttnPassOptions", &reference.options,
                      sizeof reference.options, options) &&
         context_guard(function->module->context, evaluate, &reference);
}
