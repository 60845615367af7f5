// Binds a function to its inputs and runs its ops in order.
#include "ir/interpreter/interpreter.h"

#include "ir/interpreter/interpret.h"

#include <inttypes.h>
#include <math.h>

static Scalar load_element(void *data, const Value *tensor, const int64_t *index) {
  const Interpreter *in = data;
  return tensor_load(&in->tensors[tensor->id], index);
}

RegionInputs region_inputs(const Interpreter *in, const int64_t *indices) {
  return (RegionInputs){in->sizes, indices, load_element, (void *)in};
}

int64_t interpret_expr(const Interpreter *in, const Expr *e, const int64_t *indices) {
  RegionInputs inputs = region_inputs(in, indices);
  return evaluate_expr(e, &inputs);
}

Shape shape_of(const Type *type, const int64_t *sizes) {
  Shape shape = {.rank = type->rank};
  for (int k = 0; k < type->rank; k++)
    shape.dims[k] = expr_evaluate(type->dims[k], &(ExprInputs){.sizes = sizes});
  return shape;
}

static bool is_within_limits(Element element, int rank, const int64_t *dims) {
  int64_t bytes = element_info[element].bytes;
  for (int k = 0; k < rank; k++)
    if (dims[k] < 0 ||
        (dims[k] && (__builtin_mul_overflow(bytes, dims[k], &bytes) || bytes > MAX_BYTES)))
      return false;
  return true;
}

static bool refuse_input(Arena *arena, const Function *function, size_t position,
                         const AttnType *given, const char *reason) {
  Text text = {.arena = arena};
  for (int k = 0; k < given->rank && k < MAX_RANK; k++)
    text_format(&text, "%" PRId64 "x", given->dims[k]);
  bool is_known = (unsigned)given->element < ELEMENT_COUNT;
  text_format(&text, "%s", is_known ? element_info[given->element].name : "an unknown type");
  return report_error(function->module->context, function->location,
                      "input %zu of '%s' is %s, but was given %s%s", position, function->name,
                      type_describe(arena, function->body.arguments.items[position]->type),
                      text.data, reason);
}

static int64_t *read_sizes(Arena *arena, const Function *function, const AttnType *inputs) {
  int64_t *sizes = NEW(arena, int64_t, function->sizes.count);
  for (size_t n = 0; n < function->sizes.count; n++) {
    Size size = function->sizes.items[n];
    const AttnType *input = &inputs[size.argument];
    sizes[n] = size.is_stride ? 1 : input->dims[size.axis];
    for (int k = size.axis + 1; size.is_stride && k < input->rank; k++)
      sizes[n] *= input->dims[k];
    if (!size.is_stride && sizes[n] > INT32_MAX) {
      refuse_input(arena, function, (size_t)size.argument, input, "; a run-time dim is below 2^31");
      return NULL;
    }
  }
  return sizes;
}

static bool sizes_fit(Arena *arena, const Function *function, const AttnType *inputs,
                      const int64_t *sizes) {
  Context *context = function->module->context;
  const Block *body = &function->body;
  for (size_t k = 0; k < function->requirements.count; k++) {
    const Requirement *requirement = &function->requirements.items[k];
    if (expr_evaluate(requirement->zero, &(ExprInputs){.sizes = sizes}))
      return report_error(context, function->location, "the sizes given to '%s' do not fit: %s",
                          function->name, requirement->message);
  }
  for (size_t n = 0; n < body->arguments.count; n++) {
    Shape shape = shape_of(body->arguments.items[n]->type, sizes);
    for (int k = 0; k < shape.rank; k++)
      if (shape.dims[k] != inputs[n].dims[k])
        return refuse_input(arena, function, n, &inputs[n], "");
  }
  for (size_t n = 0; n < body->ops.count; n++) {
    const Op *op = body->ops.items[n];
    Shape shape = shape_of(op->results->type, sizes);
    if (!is_within_limits(op->results->type->element, shape.rank, shape.dims))
      return report_error(context, op->location, "for these sizes, '%s' passes 2^62 bytes",
                          op_info[op->kind].name);
  }
  return true;
}

const int64_t *function_bind_sizes(Arena *arena, const Function *function, const AttnType *inputs) {
  if (!function->is_complete) {
    report_error(function->module->context, function->location, "function '%s' does not return",
                 function->name);
    return NULL;
  }
  for (size_t k = 0; k < function->body.arguments.count; k++) {
    const Type *type = function->body.arguments.items[k]->type;
    if ((Element)inputs[k].element != type->element || inputs[k].rank != type->rank ||
        !is_within_limits(type->element, type->rank, inputs[k].dims)) {
      refuse_input(arena, function, k, &inputs[k], "");
      return NULL;
    }
  }
  const int64_t *sizes = read_sizes(arena, function, inputs);
  return sizes && sizes_fit(arena, function, inputs, sizes) ? sizes : NULL;
}

static Tensor interpret_op(Interpreter *in, const Op *op) {
  Shape shape = shape_of(op->results->type, in->sizes);
  if (shape_count(&shape) == 0)
    return tensor_wrap(held_as(op->results->type), &shape, NULL);
  switch (op_info[op->kind].op_class) {
  case CLASS_SOURCE: return interpret_source(in, op, &shape);
  case CLASS_VIEW: return interpret_view(in, op, &shape);
  case CLASS_TENSOR: return interpret_tensor_op(in, op, &shape);
  case CLASS_KERNEL: return interpret_map(in, op, &shape);
  case CLASS_ELEMENTWISE:
  case CLASS_COMPARISON: return interpret_elementwise(in, op, &shape);
  case CLASS_REGION: break;
  }
  UNREACHABLE(in->context);
}

static bool is_used(const Op *op, const size_t *uses) {
  for (int k = 0; k < op->result_count; k++)
    if (uses[op->results[k].id])
      return true;
  return false;
}

// Counts only the uses that lead to a result.
static size_t *count_uses(Arena *arena, const Function *function) {
  const Block *body = &function->body;
  size_t *uses = NEW(arena, size_t, function->value_count);
  for (size_t k = 0; k < body->results.count; k++)
    uses[body->results.items[k]->id]++;
  for (size_t n = body->ops.count; n-- > 0;) {
    const Op *op = body->ops.items[n];
    for (int k = 0; is_used(op, uses) && k < op->operand_count + op->capture_count; k++)
      uses[op->operands[k]->id]++;
  }
  return uses;
}

static void run_body(Interpreter *in, const Block *body, size_t *uses) {
  for (size_t n = 0; n < body->ops.count; n++) {
    const Op *op = body->ops.items[n];
    if (!is_used(op, uses))
      continue;
    if (op_has_scores(op))
      interpret_attention(in, op);
    else
      in->tensors[op->results->id] = interpret_op(in, op);
    for (int k = 0; k < op->operand_count + op->capture_count; k++)
      if (--uses[op->operands[k]->id] == 0)
        tensor_release(operand_tensor(in, op, k));
    for (int k = 0; k < op->result_count; k++)
      if (uses[op->results[k].id] == 0)
        tensor_release(&in->tensors[op->results[k].id]);
  }
}

typedef struct Invocation {
  const Function *function;
  const AttnType *input_types;
  AttnType *result_types;
  const void *const *inputs;
  void *const *results;
  Reading reading;
} Invocation;

static bool has_memory(const Invocation *call, const int64_t *sizes, const char *what,
                       const Value *value, size_t position, const void *memory) {
  Shape shape = shape_of(value->type, sizes);
  return memory || !shape_count(&shape) ||
         report_error(call->function->module->context, (Location){0}, "%s %zu of '%s' is NULL",
                      what, position, call->function->name);
}

static bool interpret(Arena *scratch, void *data) {
  const Invocation *call = data;
  const Function *function = call->function;
  const Block *body = &function->body;
  Interpreter in = {.context = function->module->context,
                    .sizes = function_bind_sizes(scratch, function, call->input_types),
                    .value_count = function->value_count,
                    .tensors = NEW(scratch, Tensor, function->value_count),
                    .lanes = NEW(scratch, Lanes, function->value_count),
                    .weakest_fill = call->reading.exact_fill ? -INFINITY : WEAKEST_FILL,
                    .simulates_rounding = call->reading.rounding_seed != 0,
                    .random_state = call->reading.rounding_seed};
  if (!in.sizes)
    return false;
  if (call->reading.hides_keys) {
    uint8_t *roles = NEW(scratch, uint8_t, function->value_count);
    find_roles(body, roles);
    in.roles = roles;
  }
  for (size_t k = 0; k < body->arguments.count; k++) {
    const Value *input = body->arguments.items[k];
    if (!has_memory(call, in.sizes, "input", input, k, call->inputs[k]))
      return false;
    Shape shape = shape_of(input->type, in.sizes);
    in.tensors[input->id] = tensor_wrap(input->type->element, &shape, call->inputs[k]);
  }
  for (size_t k = 0; k < body->results.count; k++)
    if (!has_memory(call, in.sizes, "result", body->results.items[k], k, call->results[k]))
      return false;

  size_t *uses = count_uses(scratch, function);
  run_body(&in, body, uses);
  for (size_t k = 0; k < body->results.count; k++) {
    const Value *result = body->results.items[k];
    const Tensor *tensor = &in.tensors[result->id];
    Tensor output = tensor_wrap(result->type->element, &tensor->shape, call->results[k]);
    tensor_copy(&output, tensor);
    if (--uses[result->id] == 0)
      tensor_release(tensor);
  }
  return true;
}

bool function_interpret(const Function *function, Reading reading, const AttnType *input_types,
                        const void *const *inputs, void *const *results) {
  Invocation call = {function, input_types, NULL, inputs, results, reading};
  return context_guard(function->module->context, interpret, &call);
}

bool attn_function_interpret(const AttnFunction *function, const AttnType *input_types,
                             const void *const *inputs, void *const *results) {
  return function && function_interpret(function, (Reading){0}, input_types, inputs, results);
}

static bool infer_results(Arena *scratch, void *data) {
  const Invocation *call = data;
  const int64_t *sizes = function_bind_sizes(scratch, call->function, call->input_types);
  for (size_t n = 0; sizes && n < call->function->body.results.count; n++) {
    const Type *type = call->function->body.results.items[n]->type;
    Shape shape = shape_of(type, sizes);
    call->result_types[n] = public_type(type);
    for (int k = 0; k < shape.rank; k++)
      call->result_types[n].dims[k] = shape.dims[k];
  }
  return sizes != NULL;
}

bool attn_function_infer_results(const AttnFunction *function, const AttnType *inputs,
                                 AttnType *results) {
  Invocation call = {.function = function, .input_types = inputs, .result_types = results};
  return function && context_guard(function->module->context, infer_results, &call);
}
