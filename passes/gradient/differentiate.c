// Replaces a function that is one attention, with views and casts around it, by its gradient.
#include "ir/attention_operands.h"
#include "passes/gradient/adjoint.h"

static const char *const result_names[MAX_OP_RESULTS] = {"Q", "K", "V", "the bias"};

typedef struct Differentiation {
  Pass *pass;
  Op *attention;
  int count;
  Adjoint variables[MAX_OP_RESULTS]; // from Q, K, V and the bias to the function's arguments
} Differentiation;

static void check_views(const Differentiation *d, const Adjoint *adjoint, Location location,
                        const char *name) {
  if (!adjoint->is_known)
    pass_error(d->pass, location,
               "cannot differentiate the view that gives %s: it must be made of reshapes, "
               "transposes, broadcasts and slices",
               name);
}

static void find_variable(Differentiation *d, const Type *view, Place place) {
  INVARIANT(d->pass->module->context, d->count < MAX_OP_RESULTS);
  const char *name = result_names[d->count];
  Adjoint *variable = &d->variables[d->count++];
  *variable = adjoint_find(d->pass, view, place, true);
  const Op *op = variable->source->op;
  if (op)
    pass_error(d->pass, op->location,
               "cannot differentiate this '%s': %s must be an input of the function, "
               "behind views, float casts and constant scales only",
               op_info[op->kind].name, name);
  check_views(d, variable, d->attention->location, name);
}

// The bias is the one float tensor that the region reads at the key.
static void find_bias(Differentiation *d, AttentionParts *parts) {
  Module *module = d->pass->module;
  const Op *load = NULL;
  const Block *region = d->attention->region;
  for (size_t n = 0; n < region->ops.count; n++) {
    const Op *op = region->ops.items[n];
    if (op->kind != OP_LOAD || !value_is_float(op->results))
      continue;
    Place place = place_of_load(module, op->attr.load.tensor, op->attr.load.indices);
    // With one key there is no index to read, and the shape must tell.
    const Type *type = place.tensor->type;
    bool spans_keys = expr_equals(parts->k->type->dims[2], 1)
                          ? type->rank >= 2 && expr_equals(type->dims[type->rank - 1], 1)
                          : place_reads(&place, SCORE_KEY);
    if (!spans_keys)
      continue;
    if (load)
      pass_error(d->pass, d->attention->location,
                 "cannot tell which is the bias: the scores read more than one float "
                 "tensor at the key");
    load = op;
  }
  if (!load)
    pass_error(d->pass, d->attention->location,
               "there is no bias to differentiate: the scores read no float tensor at the key");
  if (parts->query_starts)
    pass_error(d->pass, d->attention->location,
               "with packed sequences, write attn.attention_grad with 'bias' to get the "
               "bias's gradient");
  parts->bias = load->attr.load.tensor;
  Type view = gradient_result_type(parts, GRADIENT_BIAS);
  find_variable(d, &view, place_of_load(module, parts->bias, load->attr.load.indices));
}

// A variable that reached the scores in another way too would get only a part of its gradient.
static void check_other_paths(Differentiation *d, const Value *bias) {
  ValueTable names = {.arena = d->pass->scratch};
  for (int n = 0; n < d->count; n++)
    *VALUE_ENTRY(&names, const char *, d->variables[n].source) = result_names[n];
  const Block *body = &d->pass->function->body, *region = d->attention->region;
  for (size_t n = 0; n < body->ops.count; n++) {
    const Op *op = body->ops.items[n];
    for (int k = 0; k < op->operand_count + op->capture_count; k++) {
      const char *name = *VALUE_ENTRY(&names, const char *, op->operands[k]);
      for (int r = 0; name && r < op->result_count; r++)
        *VALUE_ENTRY(&names, const char *, &op->results[r]) = name;
    }
  }
  int bias_loads = 0;
  for (size_t n = 0; n < region->ops.count; n++) {
    const Op *op = region->ops.items[n];
    if (op->kind != OP_LOAD || !value_is_float(op->results))
      continue;
    const char *name = *VALUE_ENTRY(&names, const char *, op->attr.load.tensor);
    if (name && (op->attr.load.tensor != bias || bias_loads++))
      pass_error(d->pass, d->attention->location,
                 "cannot differentiate: the scores depend on %s in more than one way", name);
  }
}

// The input that holds the gradient of the first result. Its run-time dims must match.
static Value *add_gradient_input(Builder *b) {
  Function *function = b->function;
  const Type *type = function->body.results.items[0]->type;
  const Expr *dims[MAX_RANK] = {0};
  for (int axis = 0; axis < type->rank; axis++)
    dims[axis] = expr_is_constant(type->dims[axis]) ? type->dims[axis] : NULL;
  function->is_complete = false;
  Value *input = build_argument(b, type->element, type->rank, dims, NULL);
  for (int axis = 0; axis < type->rank; axis++)
    build_same_size(b, type->dims[axis], input->type->dims[axis],
                    "the gradient needs the shape of the first result");
  build_return(b, function->body.results.items, NULL, 1);
  return input;
}

static void find_attention(Differentiation *d, Adjoint *of_result) {
  const Function *function = d->pass->function;
  Module *module = d->pass->module;
  if (!function->body.results.count)
    pass_error(d->pass, function->location, "cannot differentiate a function without results");
  Value *result = function->body.results.items[0];
  *of_result = adjoint_find(d->pass, result->type, place_of(module, result), false);
  const Value *source = of_result->source;
  d->attention = defined_by(source, OP_ATTENTION);
  if (!d->attention || source != d->attention->results)
    pass_error(d->pass, source->op ? source->op->location : function->location,
               "cannot differentiate '%s': its first result must be the output of a fused "
               "attention, behind views and float casts only",
               function->name);
  check_views(d, of_result, result->op->location, "the result");
}

// The new op takes the attention's region.
static Op *build_gradient(Differentiation *d, Builder *b, AttentionParts parts) {
  Element elements[MAX_OP_RESULTS];
  for (int n = 0; n < d->count; n++) {
    const Adjoint *variable = &d->variables[n];
    elements[n] =
        variable->has_sums || variable->factor != 1 ? ELEMENT_F32 : variable->source->type->element;
  }
  parts.gradient_elements = elements;
  Builder unused;
  Op *op = begin_attention(b, &parts, &unused);
  Block region = *d->attention->region;
  op->region->arguments = region.arguments;
  op->region->ops = region.ops;
  build_yield(b, op, region.results.items, (int)region.results.count);
  return op;
}

static void replace_by_gradient(Differentiation *d) {
  Adjoint of_result;
  find_attention(d, &of_result);
  Builder b = body_builder(d->pass, d->attention->location);
  Value *input = add_gradient_input(&b);
  AttentionParts parts = attention_parts(d->attention);
  for (int n = ATTENTION_Q; n <= ATTENTION_V; n++) {
    Value *operand = d->attention->operands[n];
    find_variable(d, operand->type, place_of(d->pass->module, operand));
  }
  if (d->pass->wants_bias)
    find_bias(d, &parts);
  check_other_paths(d, parts.bias);
  parts.gradient = adjoint_apply(&b, &of_result, cast_to(&b, input, parts.q->type->element));
  Op *op = build_gradient(d, &b, parts);
  Value *results[MAX_OP_RESULTS] = {0};
  for (int n = 0; n < d->count; n++) {
    const Adjoint *variable = &d->variables[n];
    Value *sum = adjoint_apply(&b, variable, &op->results[n]);
    if (variable->factor != 1)
      sum = build_binary(&b, OP_MUL, sum, build_float(&b, ELEMENT_F32, variable->factor));
    results[n] = cast_to(&b, sum, variable->source->type->element);
  }
  build_return(&b, results, NULL, d->count);
}

void differentiate(Pass *pass) {
  pass->is_for_gradient = true;
  canonicalize(pass);
  fuse_attention(pass);
  replace_by_gradient(&(Differentiation){.pass = pass});
  block_sweep(pass, &pass->function->body);
}
