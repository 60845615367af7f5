// Statements: the names of results, and which parser an op's name leads to.
#include "ir/text/parser.h"

#include <string.h>

// Another dialect's op when it has a parser, and otherwise a native one.
typedef struct OpEntry {
  ForeignOpParser *parse;
  const void *rule;
  OpKind kind;
} OpEntry;

static void add_op(Parser *p, const char *name, OpEntry entry) {
  *table_slot(&p->ops, name, strlen(name)) = arena_copy(p->scratch, &entry, 1, sizeof entry);
}

void parser_add_native_ops(Parser *p) {
  for (OpKind kind = 0; kind < OP_COUNT; kind++)
    add_op(p, arena_format(p->scratch, "attn.%s", op_info[kind].name), (OpEntry){.kind = kind});
}

void parser_add_op(Parser *p, const char *name, ForeignOpParser *parse, const void *rule) {
  add_op(p, name, (OpEntry){.parse = parse, .rule = rule});
}

enum { MAX_NAMES = 8 };

// What stands before the `=`: `%a, %b`, or `%a:2`.
typedef struct ResultNames {
  Span names[MAX_NAMES];
  int64_t counts[MAX_NAMES];
  size_t name_count, result_count;
} ResultNames;

static bool parse_result_names(Lexer *lexer, ResultNames *results) {
  results->name_count = results->result_count = 0;
  if (*lexer->at != '%')
    return true;
  for (List list = list_until(lexer, NULL); list_next(&list); results->name_count++) {
    if (results->name_count == MAX_NAMES)
      return LEXER_ERROR(lexer, "no op has so many results");
    int64_t *count = &results->counts[results->name_count];
    *count = 1;
    if (!expect_name(lexer, '%', &results->names[results->name_count]) ||
        (accept_mark(lexer, ":") && !expect_integer(lexer, count)))
      return false;
    if (*count < 1 || *count > MAX_NAMES)
      return LEXER_ERROR(lexer, "no op has that number of results");
    results->result_count += (size_t)*count;
  }
  return expect_mark(lexer, "=");
}

static Value *parse_op(Parser *p, size_t result_count) {
  Lexer *lexer = &p->lexer;
  Lexer start = *lexer;
  bool is_generic = *lexer->at == '"';
  Span name;
  if ((!is_generic && !peek_word(lexer).size && !expected(lexer, "an op")) ||
      !expect_key(lexer, &name))
    return NULL;
  const OpEntry *entry = table_find(&p->ops, name.text, name.size);
  if (!entry)
    (void)LEXER_ERROR(&start, "unknown op '%.*s'", SPAN_FORMAT(name));
  else if (entry->parse && p->region)
    (void)LEXER_ERROR(&start, "a region holds ops of the attn dialect only");
  else if (entry->parse)
    return entry->parse(p, entry->rule, is_generic, result_count);
  else if (is_generic)
    (void)LEXER_ERROR(&start, "ops of the attn dialect are written without quotes");
  else
    return parse_native_op(p, entry->kind, result_count);
  return NULL;
}

static bool parse_statement(Parser *p) {
  Lexer *lexer = &p->lexer;
  ResultNames results;
  if (!parse_result_names(lexer, &results))
    return false;
  p->builder.location = lexer_location(lexer);
  if (!results.name_count && accept_word(lexer, "attn.require"))
    return parse_requirement(p) && skip_location(lexer);
  Value *values = parse_op(p, results.result_count);
  if (!values)
    return false;
  for (size_t k = 0; k < results.name_count; values += results.counts[k++])
    if (!define_symbol(p, results.names[k],
                       (Symbol){.values = values, .count = (int)results.counts[k]}))
      return false;
  return skip_location(lexer);
}

static bool at_block_end(Lexer lexer) {
  return *lexer.at != '%' &&
         (!*lexer.at || *lexer.at == '}' || accept_word(&lexer, "return") ||
          accept_word(&lexer, "func.return") || accept_mark(&lexer, "\"func.return\"") ||
          accept_word(&lexer, "attn.yield"));
}

bool parse_ops(Parser *p) {
  while (!at_block_end(p->lexer))
    if (!parse_statement(p))
      return false;
  return true;
}

bool parse_types_of(Parser *p, Value *const *values, size_t count) {
  p->types.count = 0;
  return !accept_mark(&p->lexer, ":") ||
         (parse_type_list(p, &p->types) &&
          check_types(p, values, count, p->types.items, p->types.count));
}
