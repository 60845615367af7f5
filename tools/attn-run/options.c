#include "options.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

typedef enum Kind { SWITCH, TEXT, NUMBER, LIST } Kind;
// Whether a flag applies to a function of a graph or plan, to a bare kernel, or to both.
typedef enum Mode { BOTH, FUNCTION, KERNEL } Mode;

typedef struct Flag {
  const char *name, *value;
  Mode mode;
  Kind kind;
  size_t offset;
  const char *help;
} Flag;

#define AT(field) offsetof(Options, field)
static const Flag flags[] = {
    {"device", "=auto|hip|emu|ref", BOTH, TEXT, AT(device), "where to run; auto prefers a GPU"},
    {"arch", "=TARGET", BOTH, TEXT, AT(arch), "the target; the GPU's own, or else gfx942"},
    {"num-cu", "=N", BOTH, NUMBER, AT(num_cu), "compute units for the schedule and timing model"},
    {"stats", "=S.json", BOTH, TEXT, AT(stats),
     "write counts and modelled cycles, or a GPU's time"},
    {"profile", "=P.txt", BOTH, TEXT, AT(profile), "write each instruction's modelled cycles"},
    {"shuffle-workgroups", "=SEED", BOTH, NUMBER, AT(shuffle_seed),
     "emulate workgroups in a random order; 0 keeps their own"},
    {"skip-hazards", "", BOTH, SWITCH, AT(skip_hazards),
     "emulate without checking waits, wait states, races and order"},
    {"skip-wait-states", "", BOTH, SWITCH, AT(skip_wait_states),
     "emulate with every check but that of wait states"},
    {"help", "", BOTH, SWITCH, AT(help), "print this"},
    {"version", "", BOTH, SWITCH, AT(version), "print the version"},
    {"func", "=NAME", FUNCTION, TEXT, AT(function),
     "the function to run; by default, each in turn"},
    {"input", "=X.npy", FUNCTION, LIST, AT(inputs), "the next input, or 'random' as by default"},
    {"output", "=Y.npy", FUNCTION, LIST, AT(outputs), "save the next result"},
    {"shape", "=INPUT:2x8x64", FUNCTION, LIST, AT(shapes), "the shape of a random input"},
    {"seed", "=N", FUNCTION, NUMBER, AT(seed), "the seed of random inputs"},
    {"check", "", FUNCTION, SWITCH, AT(check), "compare with the reference interpreter"},
    {"backward", "", FUNCTION, SWITCH, AT(backward), "run the gradients of Q, K and V"},
    {"dbias", "", FUNCTION, SWITCH, AT(dbias), "with --backward, that of the bias too"},
    {"deterministic", "", FUNCTION, SWITCH, AT(deterministic),
     "give gradients the same bits on every run"},
    {"exact-fill", "", FUNCTION, SWITCH, AT(exact_fill), "only -inf hides a key"},
    {"split-kv", "=N", FUNCTION, NUMBER, AT(split_kv), "split the keys over N workgroups"},
    {"schedule", "=TEXT", FUNCTION, TEXT, AT(schedule), "override the schedule, as in attn-opt"},
    {"kernel", "=NAME", KERNEL, TEXT, AT(kernel), "the kernel to launch"},
    {"grid", "=X[,Y[,Z]]", KERNEL, TEXT, AT(grid), "workgroups"},
    {"block", "=X[,Y[,Z]]", KERNEL, TEXT, AT(block), "work-items in each"},
    {"lds", "=BYTES", KERNEL, NUMBER, AT(lds), "dynamic LDS"},
    {"arg", "=ARGUMENT", KERNEL, LIST, AT(arguments), "the next argument, which is one of:"},
};

void options_print_help(void) {
  static const char *const headings[] = {
      [BOTH] = "Runs a graph or a code object on a GPU, the emulator or the interpreter.",
      [FUNCTION] = "For a graph, or a code object from attn-opt:",
      [KERNEL] = "For one kernel of any code object:"};
  puts("usage: attn-run FILE [OPTION]...");
  for (size_t i = 0; i < COUNT_OF(flags); i++) {
    const Flag *flag = &flags[i];
    if (!i || flag->mode != flags[i - 1].mode)
      printf("\n%s\n", headings[flag->mode]);
    printf("  --%s%-*s %s\n", flag->name, 24 - (int)strlen(flag->name), flag->value, flag->help);
  }
  puts("      in:X.npy  out:TYPE:2x8x64:Y.npy  inout:X.npy:Y.npy  zeros:BYTES\n"
       "      i8:N  i16:N  i32:N  i64:N  f16:X  bf16:X  f32:X  f64:X  bytes:HEX  align:N");
}

// One dash or two, as with mlir-opt.
static const Flag *find_flag(const char *word) {
  const char *name = word + (word[1] == '-' ? 2 : 1);
  size_t length = strcspn(name, "=");
  for (size_t i = 0; i < COUNT_OF(flags); i++)
    if (strlen(flags[i].name) == length && strncmp(flags[i].name, name, length) == 0)
      return &flags[i];
  die("unknown option '%s'; see --help", word);
}

static void set_flag(Options *options, const Flag *flag, const char *value, const char *word) {
  if (flag->kind == SWITCH ? value != NULL : !value || !*value)
    die("expected --%s%s", flag->name, flag->value);
  void *field = (char *)options + flag->offset;
  Strings *list = field;
  switch (flag->kind) {
  case SWITCH: *(bool *)field = true; break;
  case TEXT: *(const char **)field = value; break;
  case NUMBER: *(int64_t *)field = parse_integer(value, 0, INT32_MAX, word); break;
  case LIST: list->items[list->count++] = value; break;
  }
}

static Strings *list_of(Options *options, const Flag *flag) {
  return (Strings *)((char *)options + flag->offset);
}

static void check_options(const Options *options, const Flag *const *last_of_mode) {
  if (!options->file)
    die("no file to run; see --help");
  const Flag *stray = last_of_mode[options->kernel ? FUNCTION : KERNEL];
  if (stray)
    die("--%s %s --kernel", stray->name, options->kernel ? "cannot go with" : "needs");
  if (options->kernel && (!options->grid || !options->block))
    die("--kernel needs --grid and --block");
}

Options options_parse(int argc, char **argv) {
  Options options = {.device = "auto"};
  const Flag *last_of_mode[KERNEL + 1] = {0};
  for (size_t i = 0; i < COUNT_OF(flags); i++)
    if (flags[i].kind == LIST)
      list_of(&options, &flags[i])->items = allocate(argc, sizeof(char *));
  for (int i = 1; i < argc; i++) {
    const char *word = strcmp(argv[i], "-h") == 0 ? "--help" : argv[i];
    if (word[0] != '-' || !word[1]) {
      if (options.file)
        die("two files to run: '%s' and '%s'", options.file, word);
      options.file = word;
      continue;
    }
    const Flag *flag = find_flag(word);
    const char *value = strchr(word, '=');
    if (value)
      value++;
    else if (flag->kind != SWITCH && i + 1 < argc && !after_prefix(argv[i + 1], "--"))
      value = argv[++i];
    set_flag(&options, flag, value, word);
    last_of_mode[flag->mode] = flag;
  }
  if (!options.help && !options.version)
    check_options(&options, last_of_mode);
  return options;
}

void options_destroy(Options *options) {
  for (size_t i = 0; i < COUNT_OF(flags); i++)
    if (flags[i].kind == LIST)
      free(list_of(options, &flags[i])->items);
}
