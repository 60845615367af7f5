// What a compiled function is meant to give. No pass runs here, since this is what checks them.
#include "ir/interpreter/interpret.h"
#include <attn/passes.h>

#include <math.h>

typedef struct Reference {
  const Function *function;
  const AttnPassOptions *options;
  const AttnType *input_types;
  const void *const *inputs;
  void *const *results;
  uint64_t rounding_seed;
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
    if (others) // Adding 0 turns the -0 that marks a hidden weight into 0.
      scalar_store(element, data, k, (Scalar){.f = scalar_load(element, others, k).f + 0.0});
  }
  return has_nan;
}

static bool evaluate(Arena *scratch, void *data) {
  const Reference *reference = data;
  const Function *function = reference->function;
  AttnPassOptions options = {0};
  if (!read_options(function->module->context, "AttnPassOptions", &options, sizeof options,
                    reference->options))
    return false;
  Reading reading = {.exact_fill = options.exact_fill, .rounding_seed = reference->rounding_seed};
  size_t count = function->body.results.count;
  AttnType *types = NEW(scratch, AttnType, count);
  if (!function_interpret(function, reading, reference->input_types, reference->inputs,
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
  reading.hides_keys = true;
  if (!function_interpret(function, reading, reference->input_types, reference->inputs, others))
    return false;
  for (size_t k = 0; k < count; k++)
    replace_nans(&types[k], reference->results[k], others[k]);
  return true;
}

bool attn_function_reference(const AttnFunction *function, const AttnPassOptions *options,
                             const AttnType *input_types, const void *const *inputs,
                             void *const *results) {
  Reference reference = {function, options, input_types, inputs, results, 0};
  return function && context_guard(function->module->context, evaluate, &reference);
}

bool attn_function_simulate_rounding(const AttnFunction *function, const AttnPassOptions *options,
                                     uint64_t seed, const AttnType *input_types,
                                     const void *const *inputs, void *const *results) {
  Reference reference = {function, options, input_types, inputs, results, seed};
  return function && context_guard(function->module->context, evaluate, &reference);
}
