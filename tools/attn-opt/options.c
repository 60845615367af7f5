#include "options.h"

#include "files.h"

#include <attn/passes.h>

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

typedef enum FlagKind { FLAG_SWITCH, FLAG_TEXT, FLAG_COUNT, FLAG_PIPELINE } FlagKind;

typedef struct Flag {
  const char *name, *value_name;
  FlagKind kind;
  size_t offset;
  const char *help;
} Flag;

#define FIELD(name) offsetof(Options, name)
static const Flag flags[] = {
    {"o", "OUT", FLAG_TEXT, FIELD(output), "write to OUT, which an error leaves untouched"},
    {"emit", "KIND", FLAG_TEXT, FIELD(emit),
     "hsaco, ir, llvm, asm or plan; by default, as OUT ends"},
    {"arch", "TARGET", FLAG_TEXT, FIELD(compile.target),
     "the GPU to compile for; gfx942 by default"},
    {"explain", NULL, FLAG_SWITCH, FIELD(explain), "describe each attention's mask and kernel"},
    {"backward", NULL, FLAG_SWITCH, FIELD(compile.backward), "compile the gradients of Q, K and V"},
    {"dbias", NULL, FLAG_SWITCH, FIELD(compile.bias_gradient),
     "with --backward, that of the bias too"},
    {"deterministic", NULL, FLAG_SWITCH, FIELD(compile.deterministic),
     "give gradients the same bits on every run"},
    {"variant", "NAME", FLAG_TEXT, FIELD(variant),
     "compile this named backward kernel in place of FILE"},
    {"list-variants", NULL, FLAG_SWITCH, FIELD(list_variants), "list the usual variants"},
    {"exact-fill", NULL, FLAG_SWITCH, FIELD(compile.exact_fill), "let only -inf hide a key"},
    {"num-cu", "N", FLAG_COUNT, FIELD(compile.num_cu), "schedule for N compute units"},
    {"split-kv", "N", FLAG_COUNT, FIELD(compile.split_kv),
     "split each row's keys over N workgroups"},
    {"schedule", "TEXT", FLAG_TEXT, FIELD(compile.schedule), "override the kernel's schedule"},
    {"linker", "PATH", FLAG_TEXT, FIELD(compile.linker), "the ld.lld to link with"},
    {"pass-pipeline", "A,B", FLAG_PIPELINE, 0, "run only these passes; none if the list is empty"},
    {"list-passes", NULL, FLAG_SWITCH, FIELD(list_passes), "list the passes"},
    {"mlir-print-ir-after-all", NULL, FLAG_SWITCH, FIELD(print_after_all),
     "print the IR to standard error after each pass"},
    {"split-input-file", NULL, FLAG_SWITCH, FIELD(split_input_file),
     "treat each part between '// -----' lines as a file"},
    {"verify-diagnostics", NULL, FLAG_SWITCH, FIELD(verify_diagnostics),
     "check diagnostics against expected-* comments"},
    {"help", NULL, FLAG_SWITCH, FIELD(help), "print this"},
    {"h", NULL, FLAG_SWITCH, FIELD(help), NULL},
    {"version", NULL, FLAG_SWITCH, FIELD(version), "print the version"},
};

// The first is the default.
static const Format formats[] = {
    {"ir", {".ir", ".mlir"}, .is_ir = true},
    {"hsaco", {".hsaco", ".co"}, .emit = ATTN_EMIT_HSACO},
    {"llvm", {".ll"}, .emit = ATTN_EMIT_LLVM},
    {"asm", {".s", ".asm"}, .emit = ATTN_EMIT_ASM},
    {"plan", {".json"}, .emit = ATTN_EMIT_PLAN},
};

enum { LONGEST_NAME = 64, HELP_COLUMN = 28 };

static bool is_named(const char *name, const char *text, size_t size) {
  return strlen(name) == size && !memcmp(name, text, size);
}

static size_t edit_distance(const char *name, const char *text, size_t size) {
  size_t row[LONGEST_NAME + 1];
  if (size > LONGEST_NAME)
    return size;
  for (size_t k = 0; k <= size; k++)
    row[k] = k;
  for (; *name; name++) {
    size_t diagonal = row[0]++;
    for (size_t k = 1; k <= size; k++) {
      size_t replaced = diagonal + (*name != text[k - 1]);
      size_t skipped = 1 + (row[k] < row[k - 1] ? row[k] : row[k - 1]);
      diagonal = row[k];
      row[k] = replaced < skipped ? replaced : skipped;
    }
  }
  return row[size];
}

// The pass or flag that the text is likely a slip for, or NULL.
static const char *nearest_name(const char *text, size_t size, bool passes_only) {
  const char *nearest = NULL;
  size_t least = size / 3 + 2, pass_count = attn_pass_count();
  for (size_t k = 0; k < pass_count + (passes_only ? 0 : COUNT_OF(flags)); k++) {
    const char *name = k < pass_count ? attn_pass_name(k) : flags[k - pass_count].name;
    size_t distance = size > 2 && !strncmp(name, text, size) ? 1 : edit_distance(name, text, size);
    if (distance < least && name[1]) {
      least = distance;
      nearest = name;
    }
  }
  return nearest;
}

static bool is_pass(const char *text, size_t size) {
  for (size_t k = 0; k < attn_pass_count(); k++)
    if (is_named(attn_pass_name(k), text, size))
      return true;
  return false;
}

static void add_pass(Options *options, const char *name, size_t size) {
  options->passes = (char **)checked(
      realloc((void *)options->passes, (options->pass_count + 1) * sizeof(char *)));
  options->passes[options->pass_count++] = checked(strndup(name, size));
  options->has_pipeline = true;
}

// Accepts mlir-opt's nesting, as in "builtin.module(func.func(a,b))", which means nothing here.
static bool parse_pipeline(Options *options, const char *pipeline) {
  options->has_pipeline = true;
  int depth = 0;
  for (const char *at = pipeline; *at && depth >= 0;) {
    size_t size = strcspn(at, "(), \t\n");
    if (size && at[size] != '(') {
      const char *nearest = nearest_name(at, size, true);
      if (!is_pass(at, size))
        return nearest ? complain("unknown pass '%.*s'; did you mean '%s'?", (int)size, at, nearest)
                       : complain("unknown pass '%.*s'; see --list-passes", (int)size, at);
      add_pass(options, at, size);
    }
    at += size;
    depth += (*at == '(') - (*at == ')');
    at += *at != '\0';
  }
  return depth == 0 || complain("unbalanced parentheses in --pass-pipeline");
}

static bool set_flag(Options *options, const Flag *flag, const char *value) {
  void *field = (char *)options + flag->offset;
  switch (flag->kind) {
  case FLAG_SWITCH:
    *(bool *)field = !value || !strcmp(value, "true") || !strcmp(value, "1");
    return *(bool *)field || !strcmp(value, "false") || !strcmp(value, "0") ||
           complain("--%s is true or false, not '%s'", flag->name, value);
  case FLAG_TEXT: *(const char **)field = value; return true;
  case FLAG_COUNT: {
    char *end;
    errno = 0;
    long number = strtol(value, &end, 10);
    if (*end || errno || number < 1 || number > INT_MAX)
      return complain("--%s takes a whole number from 1 up, not '%s'", flag->name, value);
    *(int *)field = (int)number;
    return true;
  }
  default: return parse_pipeline(options, value);
  }
}

// Reads the flag at **next and its value, and leaves *next at the last word taken.
static bool parse_flag(Options *options, char ***next) {
  const char *word = **next, *name = word + (word[1] == '-' ? 2 : 1);
  size_t size = strcspn(name, "=");
  const char *value = name[size] ? name + size + 1 : NULL;
  for (const Flag *flag = flags; flag < flags + COUNT_OF(flags); flag++) {
    if (!is_named(flag->name, name, size))
      continue;
    if (flag->kind != FLAG_SWITCH && !value && !(value = *++*next))
      return complain("%s needs a value", word);
    return set_flag(options, flag, value);
  }
  if (is_pass(name, size)) {
    add_pass(options, name, size);
    return !value || complain("the pass --%.*s takes no value", (int)size, name);
  }
  const char *nearest = nearest_name(name, size, false);
  int shown = (int)(name + size - word);
  return nearest ? complain("unknown flag '%.*s'; did you mean '--%s'?", shown, word, nearest)
                 : complain("unknown flag '%.*s'; see --help", shown, word);
}

static bool has_suffix(const Format *format, const char *path) {
  const char *suffix = path ? strrchr(path, '.') : NULL;
  for (size_t k = 0; suffix && k < COUNT_OF(format->suffixes); k++)
    if (format->suffixes[k] && !strcmp(format->suffixes[k], suffix))
      return true;
  return false;
}

static bool choose_format(Options *options) {
  for (const Format *format = formats; format < formats + COUNT_OF(formats); format++)
    if (options->emit ? !strcmp(options->emit, format->name) : has_suffix(format, options->output))
      options->format = format;
  if (options->emit && !options->format)
    return complain("--emit takes hsaco, ir, llvm, asm or plan, not '%s'", options->emit);
  if (!options->format && (options->output || !options->explain))
    options->format = formats;
  return true;
}

bool options_parse(Options *options, int argc, char **argv) {
  *options = (Options){.compile = {.size = sizeof options->compile}};
  bool flags_ended = false;
  for (char **next = argv + 1; next < argv + argc; next++) {
    const char *word = *next;
    if (!flags_ended && !strcmp(word, "--")) {
      flags_ended = true;
    } else if (!flags_ended && word[0] == '-' && word[1]) {
      if (!parse_flag(options, &next))
        return false;
    } else if (options->input) {
      return complain("more than one input: '%s' and '%s'", options->input, word);
    } else {
      options->input = word;
    }
  }
  if (options->variant &&
      (options->input || options->compile.backward || options->split_input_file))
    return complain(
        "a variant is a gradient already, and takes no FILE, --backward or --split-input-file");
  if (!choose_format(options))
    return false;
  if (options->input && !strcmp(options->input, "-"))
    options->input = NULL;
  if (options->output && !strcmp(options->output, "-"))
    options->output = NULL;
  return true;
}

void options_release(Options *options) {
  for (size_t k = 0; k < options->pass_count; k++)
    free(options->passes[k]);
  free((void *)options->passes);
}

static void print_entry(const char *name, const char *value_name, const char *help) {
  const char *dashes = name[1] ? "--" : "-", *separator = name[1] ? "=" : " ";
  int width =
      printf("  %s%s%s%s", dashes, name, value_name ? separator : "", value_name ? value_name : "");
  printf("%*s %s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 0, "", help);
}

void print_passes(void) {
  for (size_t k = 0; k < attn_pass_count(); k++)
    print_entry(attn_pass_name(k), NULL, attn_pass_summary(k));
}

void print_help(void) {
  printf("Usage: attn-opt [FILE] [-o OUT] [FLAG...]\n\n"
         "Fuses the attention in a tensor graph, and compiles the graph for an AMD GPU.\n"
         "Without FILE it reads standard input, and without OUT it prints the fused IR.\n\n"
         "  attn-opt model.ir -o model.hsaco --arch=gfx942\n\nFlags:\n");
  for (const Flag *flag = flags; flag < flags + COUNT_OF(flags); flag++)
    if (flag->help)
      print_entry(flag->name, flag->value_name, flag->help);
  printf("\nPasses (all run, unless some are named):\n");
  print_passes();
  printf("\nTargets:\n ");
  for (size_t k = 0; attn_target_name(k); k++)
    printf(" %s", attn_target_name(k));
  printf("\n  gfx1250 is experimental.\n");
}
