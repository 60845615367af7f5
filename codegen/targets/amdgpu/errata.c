// Rewrites LLVM 22's assembly for gfx1250. Later releases of LLVM do all of this themselves: the
// numbers are those of its pull requests.
#include "codegen/targets/amdgpu/errata.h"

#include <stdlib.h>
#include <string.h>

// The chip mishandles a wave's first vector memory access, so that one is a dummy (216897).
// Nothing arrives in these two registers.
static const char entry_sequence[] = "\ts_mov_b64 s[64:65], 0\n"
                                     "\tv_nop\n"
                                     "\tglobal_prefetch_b8 v0, s[64:65] scope:SCOPE_SE\n";

// Vector instructions run beside these, unchecked, until so many have issued (CDNA5 manual, 5.7.2
// and 7.12.1). LLVM 22 overlooks dual-issue ones (183573), transcendental ones (186269), and C.
typedef struct Shadow {
  const char *prefix;
  int length;
  bool is_matrix;
} Shadow;

static const Shadow shadows[] = {
    {"wmma_f32_16x16x4_", 0, true},
    {"wmma_", 4, true},
    {"exp_", 1, false},
    {"log_", 1, false},
    {"rcp_", 1, false},
    {"rsq_", 1, false},
    {"sqrt_", 1, false},
    {"sin_", 1, false},
    {"cos_", 1, false},
    {"tanh_", 1, false},
};

enum {
  VCC = 106,
  FIRST_VECTOR = 128, // scalar and vector registers are numbered in one space
  MAX_OPERANDS = 10,
  // Instructions, of at most 16 bytes each, that a branch's offset is sure to span.
  BRANCH_REACH = 8000,
};

typedef struct Operand {
  short first, last;
  bool is_written;
} Operand;

typedef struct Line Line;
struct Line {
  const char *text;     // without its newline
  const Shadow *shadow; // that it casts, or NULL
  Operand operands[MAX_OPERANDS];
  int operand_count;
  Line *target;    // of a branch
  int nops;        // to put before it
  size_t position; // instructions before it, at most, once all is mended
  // The last search that came here, and how much of its shadow was left.
  const Line *visitor;
  int visited_with;
};

static bool starts_with(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_vector(const Line *line) {
  return starts_with(line->text, "\tv_");
}

static bool is_long_jump(const Line *line) {
  return starts_with(line->text, "\ts_add_pc_i64 ");
}

static bool falls_through(const Line *line) {
  return !starts_with(line->text, "\ts_branch ") && !starts_with(line->text, "\ts_endpgm") &&
         !is_long_jump(line);
}

// As in s4, vcc_lo, v7.h or -|v[0:1]|.
static bool parse_register(const char *word, Operand *operand) {
  word += strspn(word, "-|");
  if (starts_with(word, "vcc")) {
    operand->first = operand->last = VCC;
    return true;
  }
  if (*word != 'v' && *word != 's')
    return false;
  int file = *word == 'v' ? FIRST_VECTOR : 0;
  const char *digits = word + 1 + (word[1] == '[');
  if (*digits < '0' || *digits > '9')
    return false;
  char *end = NULL;
  operand->first = operand->last = (short)(file + strtol(digits, &end, 10));
  if (*end == ':')
    operand->last = (short)(file + strtol(end + 1, NULL, 10));
  return true;
}

// Results come first, in each half of a dual-issue instruction.
static void parse_vector_instruction(Line *line) {
  const char *name = line->text + strlen(starts_with(line->text, "\tv_s_") ? "\tv_s_" : "\tv_");
  for (size_t n = 0; n < COUNT_OF(shadows) && !line->shadow; n++)
    if (starts_with(name, shadows[n].prefix))
      line->shadow = &shadows[n];
  int results = strstr(name, "_co_") || strstr(name, "div_scale") || strstr(name, "swap") ? 2 : 1;
  for (const char *word = name; (word = strchr(word, ' ')) && line->operand_count < MAX_OPERANDS;) {
    word++;
    if (starts_with(word, "v_dual_")) {
      results = 1;
      continue;
    }
    Operand *operand = &line->operands[line->operand_count];
    operand->is_written = results-- > 0;
    line->operand_count += parse_register(word, operand);
  }
}

// The last line has no text.
static Line *parse_lines(Arena *arena, const char *assembly, size_t size) {
  size_t count = 1;
  for (size_t n = 0; n < size; n++)
    count += assembly[n] == '\n';
  Line *lines = NEW(arena, Line, count), *line = lines;
  Table labels = {.arena = arena};
  char *text = arena_copy(arena, assembly, size, 1);
  for (char *end = NULL; line < lines + count - 1; text = end + 1, line++) {
    end = text;
    while (*end != '\n')
      end++;
    *end = '\0';
    line->text = text;
    if (is_vector(line))
      parse_vector_instruction(line);
    if (starts_with(text, ".LBB"))
      *table_slot(&labels, text, strcspn(text, ":")) = line;
  }
  for (line = lines; line->text; line++) {
    const char *label = starts_with(line->text, "\ts_") ? strstr(line->text, ".LBB") : NULL;
    if (label)
      line->target = table_find(&labels, label, strcspn(label, "- "));
  }
  return lines;
}

// Whether they share a register that either writes. Two of a kind do not run side by side, and
// LLVM does part a matrix instruction from what it depends on.
static bool conflicts(const Line *caster, const Line *line) {
  if (line->shadow && line->shadow->is_matrix == caster->shadow->is_matrix)
    return false;
  for (const Operand *a = caster->operands; a < caster->operands + caster->operand_count; a++)
    for (const Operand *b = line->operands; b < line->operands + line->operand_count; b++)
      if ((a->is_written || b->is_written) && a->first <= b->last && b->first <= a->last)
        return true;
  return false;
}

// Follows every path from `line` for `left` vector instructions, and pads the first conflict.
static void pad_shadow(const Line *caster, Line *line, int left) {
  for (; line->text && left > line->nops; line++) {
    if (line->visitor == caster && line->visited_with >= left)
      return;
    line->visitor = caster;
    line->visited_with = left;
    if (is_vector(line) && conflicts(caster, line))
      line->nops = left;
    left -= line->nops + is_vector(line);
    if (line->target)
      pad_shadow(caster, line->target, left);
    if (!falls_through(line))
      return;
  }
}

// s_add_pc_i64 is broken on this chip (175644). The addition here leaves SCC alone.
static void write_long_jump(Text *text, const Line *line) {
  int low = ERRATA_FIRST_SCALAR, high = low + 1;
  const char *label = line->target->text;
  text_format(text, "\ts_get_pc_i64 s[%d:%d]\n.Ljump%zu:\n", low, high, line->position);
  text_format(text, "\ts_add_nc_u64 s[%d:%d], s[%d:%d], %.*s-.Ljump%zu\n", low, high, low, high,
              (int)strcspn(label, ":"), label, line->position);
  text_format(text, "\ts_set_pc_i64 s[%d:%d]\n", low, high);
}

// What is added may put a branch's target out of its reach.
static void write_branch(Text *text, const Line *line) {
  size_t from = line->position, to = line->target->position;
  if (!is_long_jump(line) && (from < to ? to - from : from - to) < BRANCH_REACH) {
    text_format(text, "%s\n", line->text);
    return;
  }
  if (falls_through(line))
    text_format(text, "%.*s .Ltaken%zu\n\ts_branch .Lnot_taken%zu\n.Ltaken%zu:\n",
                (int)strcspn(line->text, " "), line->text, from, from, from);
  write_long_jump(text, line);
  if (falls_through(line))
    text_format(text, ".Lnot_taken%zu:\n", from);
}

void errata_mend(Text *mended, const char *assembly, size_t size) {
  enum { LONGEST_BRANCH = 5 };
  Line *lines = parse_lines(mended->arena, assembly, size);
  for (Line *line = lines; line->text; line++)
    if (line->shadow)
      pad_shadow(line, line + 1, line->shadow->length);
  for (Line *line = lines; line->text; line++)
    line[1].position = line->position + line->nops + (line->target ? LONGEST_BRANCH : 1);
  for (const Line *line = lines; line->text; line++) {
    for (int n = 0; n < line->nops; n++)
      text_format(mended, "\tv_nop\n");
    if (line->target)
      write_branch(mended, line);
    else
      text_format(mended, "%s\n", line->text);
    if (line > lines && starts_with(line[-1].text, "\t.type") &&
        strstr(line[-1].text, ",@function"))
      text_format(mended, "%s", entry_sequence);
  }
}
