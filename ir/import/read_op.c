// The custom and generic forms of imported ops. One grammar serves all the custom forms.
#include "ir/import/import.h"
#include "ir/import/rules.h"
#include "ir/text/number.h"

#include <string.h>

static void add_attribute(Parser *p, const char *name, Lexer value) {
  PUSH(p->scratch, p->attributes, (Attribute){{name, strlen(name)}, value});
}

// Reads the `dense<...> : type` of a constant, and gives its type to the result.
static bool read_bare_constant(Parser *p, Import *op) {
  Lexer *lexer = &p->lexer;
  add_attribute(p, "value", *lexer);
  Lexer start = *lexer;
  if (accept_word(lexer, "true") || accept_word(lexer, "false")) {
    op->result = (WrittenType){.location = lexer_location(&start), .element = ELEMENT_I1};
    return true;
  }
  if (*lexer->at == '#') {
    Elements elements;
    follow_alias(p, &start);
    if (!parse_elements(p, &start, &elements))
      return false;
    op->result = elements.type;
    return expect_name(lexer, '#', &(Span){0});
  }
  if (!accept_number(lexer) &&
      !((accept_word(lexer, "dense_resource") || expect_word(lexer, "dense")) && skip_group(lexer)))
    return false;
  return expect_mark(lexer, ":") && parse_type(p, lexer, &op->result);
}

// Reads `(operand types) -> type`.
static bool read_function_type(Parser *p, Import *op) {
  Lexer *lexer = &p->lexer;
  if (!parse_type_group(p, lexer, &p->types) ||
      !check_types(p, p->operands.items, p->operands.count, p->types.items, p->types.count) ||
      !expect_mark(lexer, "->"))
    return false;
  bool is_wrapped = accept_mark(lexer, "(");
  return parse_type(p, lexer, &op->result) && (!is_wrapped || expect_mark(lexer, ")"));
}

// Reads `: types -> type`, with `to` or `into` for the arrow, or `: type`.
static bool read_types(Parser *p, Import *op) {
  Lexer *lexer = &p->lexer;
  if (!expect_mark(lexer, ":"))
    return false;
  if (*lexer->at == '(')
    return read_function_type(p, op);
  if (!parse_type_list(p, &p->types))
    return false;
  if (accept_mark(lexer, "->") || accept_word(lexer, "to") || accept_word(lexer, "into"))
    return check_types(p, p->operands.items, p->operands.count, p->types.items, p->types.count) &&
           parse_type(p, lexer, &op->result);
  op->result = p->types.items[p->types.count - 1];
  return true;
}

static bool read_generic(Parser *p, Import *op) {
  Lexer *lexer = &p->lexer;
  return expect_mark(lexer, "(") && parse_values(p) && expect_mark(lexer, ")") &&
         (!accept_mark(lexer, "<") ||
          (parse_attributes(p, &p->attributes) && expect_mark(lexer, ">"))) &&
         parse_attributes(p, &p->attributes) && expect_mark(lexer, ":") &&
         read_function_type(p, op);
}

static bool read_custom(Parser *p, Import *op) {
  Lexer *lexer = &p->lexer;
  const ImportRule *rule = op->rule;
  if (rule->translate == import_constant && *lexer->at != '{' && *lexer->at != '(')
    return read_bare_constant(p, op);
  if (rule->translate == import_constant && accept_mark(lexer, "("))
    return read_bare_constant(p, op) && expect_mark(lexer, ")") && read_types(p, op);
  if (!parse_values(p))
    return false;
  for (size_t k = 0; k < COUNT_OF(rule->unnamed) && rule->unnamed[k]; k++) {
    (void)accept_word(lexer, "output_shape");
    if (*lexer->at != '[')
      break;
    add_attribute(p, rule->unnamed[k], *lexer);
    if (!skip_group(lexer))
      return false;
  }
  return parse_attributes(p, &p->attributes) && read_types(p, op);
}

static Value *import_op(Parser *p, const void *row, bool is_generic, size_t result_count) {
  const ImportRule *rule = row;
  Import op = {.parser = p, .b = &p->builder, .pool = p->module->exprs, .rule = rule};
  p->operands.count = p->attributes.count = p->types.count = 0;
  if (!(is_generic ? read_generic(p, &op) : read_custom(p, &op)))
    return NULL;
  op.x = p->operands.items;
  op.count = (int)p->operands.count;
  op.result.has_shape = true;
  if (op.count < rule->least || op.count > rule->most)
    return import_error(&op, "does not take %d operands", op.count);
  if (result_count > 1)
    return import_error(&op, "has one result");
  if (has_attribute(&op, "nan_mode") && !attribute_is(&op, "nan_mode", "PROPAGATE") &&
      !attribute_is(&op, "nan_mode", "IGNORE"))
    return import_error(&op, "needs a 'nan_mode' of PROPAGATE or IGNORE");
  Value *result = rule->translate(&op);
  return result && check_type(p, result->type, &op.result, "the result") ? result : NULL;
}

static void add_dialects(Parser *p) {
  static const ImportRule *const dialects[] = {tosa_rules, tosa_layout_rules, upstream_rules,
                                               migraphx_rules};
  for (size_t k = 0; k < COUNT_OF(dialects); k++)
    for (const ImportRule *rule = dialects[k]; rule->name; rule++)
      parser_add_op(p, rule->name, import_op, rule);
}

Module *import_text(Context *context, const Source *source) {
  Module *module = parse_module(context, source, add_dialects);
  if (!module || module_verify(module))
    return module;
  arena_destroy(module->arena);
  return NULL;
}
