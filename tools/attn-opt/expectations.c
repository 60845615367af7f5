#include "expectations.h"

#include "common/errors.h"
#include "common/files.h"

#include <stdlib.h>
#include <string.h>

#define KEYWORD "expected-"
#define BLANKS " \t"

// The first three are by AttnSeverity. mlir-opt's notes are read, and then never met.
static const char *const kinds[] = {"error", "remark", "warning", "note"};

typedef struct Expectation {
  struct Expectation *next_on_line;
  size_t kind;
  const char *message;
  size_t column;
  bool is_met;
} Expectation;

typedef struct Line {
  char *text;
  Expectation stated; // by this line's comment; its message is NULL if there is none
  const char *place;  // what follows its "@"
  Expectation *expected;
} Line;

struct Expectations {
  const char *name;
  char *text;
  Line *lines; // from 1
  size_t line_count;
  bool has_failed;
};

static void fail_at(Expectations *all, size_t line, const char *fault) {
  const Expectation *stated = &all->lines[line].stated;
  (void)fprintf(stderr, "%s:%zu:%zu: error: expected %s \"%s\" %s\n", all->name, line,
                stated->column, kinds[stated->kind], stated->message, fault);
  all->has_failed = true;
}

static void read_comment(Line *line) {
  char *comment = strstr(line->text, "//"), *at = comment ? strstr(comment, KEYWORD) : NULL;
  if (!at)
    return;
  size_t column = (size_t)(at - line->text) + 1, kind = 0;
  at += strlen(KEYWORD);
  while (strncmp(at, kinds[kind], strlen(kinds[kind])) != 0)
    if (++kind == sizeof kinds / sizeof *kinds)
      return;
  at += strlen(kinds[kind]);
  char *open = strstr(at, "{{"), *close = NULL;
  for (char *next = open; next && (next = strstr(next + 1, "}}"));)
    close = next;
  if (!close)
    return;
  *open = *close = '\0';
  line->place = at + strspn(at, BLANKS);
  line->stated = (Expectation){.kind = kind, .message = open + 2, .column = column};
}

// The line that a comment speaks of, or 0.
static size_t target_of(const Expectations *all, size_t line) {
  const char *place = all->lines[line].place;
  if (!*place)
    return line;
  if (*place++ != '@')
    return 0;
  bool is_below = !strncmp(place, "below", strlen("below"));
  if (is_below || !strncmp(place, "above", strlen("above"))) {
    while (line >= 1 && line <= all->line_count && all->lines[line].stated.message)
      line = is_below ? line + 1 : line - 1;
    return line;
  }
  char *end;
  long offset = strtol(place, &end, 10);
  bool is_offset = (*place == '+' || *place == '-') && !end[strspn(end, BLANKS)];
  return is_offset ? line + (size_t)offset : 0;
}

Expectations *expectations_read(const char *name, const char *text, size_t size) {
  Expectations *all = checked(calloc(1, sizeof *all));
  all->name = name;
  all->text = memcpy(checked(calloc(size + 1, 1)), text, size);
  all->line_count = 1;
  for (size_t k = 0; k < size; k++)
    all->line_count += text[k] == '\n';
  all->lines = checked(calloc(all->line_count + 1, sizeof *all->lines));

  char *at = all->text;
  for (size_t line = 1; line <= all->line_count; line++) {
    all->lines[line].text = at;
    while (at < all->text + size && *at != '\n')
      at++;
    *at++ = '\0';
    read_comment(&all->lines[line]);
  }
  for (size_t line = 1; line <= all->line_count; line++) {
    Expectation *stated = &all->lines[line].stated;
    if (!stated->message)
      continue;
    size_t target = target_of(all, line);
    if (target < 1 || target > all->line_count) {
      fail_at(all, line, "names no line: write @+N, @-N, @above or @below");
      stated->message = NULL;
      continue;
    }
    stated->next_on_line = all->lines[target].expected;
    all->lines[target].expected = stated;
  }
  return all;
}

void expectations_match(Expectations *all, const AttnDiagnostic *diagnostic) {
  bool is_expected = false;
  Expectation *e =
      diagnostic->line <= all->line_count ? all->lines[diagnostic->line].expected : NULL;
  for (; e; e = e->next_on_line)
    if (e->kind == diagnostic->severity && strstr(diagnostic->message, e->message))
      is_expected = e->is_met = true;
  if (is_expected)
    return;
  // Releases add warnings, and a file that passed must keep passing.
  if (diagnostic->severity == ATTN_SEVERITY_WARNING) {
    attn_diagnostic_print(diagnostic, write_to_stream, stderr);
    return;
  }
  size_t size = strlen(diagnostic->message) + sizeof "unexpected remark: ";
  char *message = checked(malloc(size));
  (void)snprintf(message, size, "unexpected %s: %s", kinds[diagnostic->severity],
                 diagnostic->message);
  AttnDiagnostic error = *diagnostic;
  error.severity = ATTN_SEVERITY_ERROR;
  error.message = message;
  attn_diagnostic_print(&error, write_to_stream, stderr);
  free(message);
  all->has_failed = true;
}

bool expectations_finish(Expectations *all) {
  for (size_t line = 1; line <= all->line_count; line++)
    if (all->lines[line].stated.message && !all->lines[line].stated.is_met)
      fail_at(all, line, "was not produced");
  bool is_as_expected = !all->has_failed;
  free(all->lines);
  free(all->text);
  free(all);
  return is_as_expected;
}
