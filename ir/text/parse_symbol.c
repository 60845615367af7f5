// Names of values.
#include "ir/text/parser.h"

static bool is_visible(const Parser *p, const Symbol *symbol) {
  return symbol && (symbol->region == 0 || symbol->region == p->region);
}

bool define_symbol(Parser *p, Span name, Symbol symbol) {
  void **slot = table_slot(&p->symbols, name.text, name.size);
  if (is_visible(p, *slot)) {
    Location location = {p->lexer.source, (size_t)(name.text - p->lexer.source->text)};
    return PARSER_ERROR(p, location, "%.*s is already defined", SPAN_FORMAT(name));
  }
  symbol.region = p->region;
  *slot = arena_copy(p->scratch, &symbol, 1, sizeof symbol);
  return true;
}

bool parse_symbol(Parser *p, bool in_expression, Symbol *symbol) {
  Lexer *lexer = &p->lexer;
  Lexer start = *lexer;
  Span name = peek_name(lexer, in_expression);
  if (*name.text != '%' || name.size < 2)
    return expected(lexer, "a value");
  const Symbol *found = table_find(&p->symbols, name.text, name.size);
  if (!is_visible(p, found))
    return LEXER_ERROR(lexer, "%.*s is not defined", SPAN_FORMAT(name));
  const char *end = name.text + name.size;
  int64_t position = 0;
  lexer_move(lexer, end + (*end == '#'));
  if (*end == '#' && !expect_integer(lexer, &position))
    return false;
  if (position < 0 || position >= found->count)
    return LEXER_ERROR(&start, "%.*s names only %d of the results", SPAN_FORMAT(name),
                       found->count);
  *symbol = *found;
  if (position)
    symbol->values += position;
  return true;
}

Value *parse_value(Parser *p) {
  Lexer start = p->lexer;
  Symbol symbol;
  if (!parse_symbol(p, false, &symbol))
    return NULL;
  if (!symbol.values)
    (void)LEXER_ERROR(&start, "an index of a view is not a value");
  return symbol.values;
}

bool parse_values(Parser *p) {
  p->operands.count = 0;
  if (*p->lexer.at != '%')
    return true;
  for (List list = list_until(&p->lexer, NULL); list_next(&list);) {
    Value *value = parse_value(p);
    if (!value)
      return false;
    PUSH(p->scratch, p->operands, value);
  }
  return true;
}
