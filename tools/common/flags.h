// The table of both tools' flags.
#ifndef ATTN_TOOLS_FLAGS_H
#define ATTN_TOOLS_FLAGS_H

#include "ignored.h"

// Each names the type of the flag's field in Options.
typedef enum FlagKind {
  FLAG_SWITCH,   // bool
  FLAG_TEXT,     // const char *
  FLAG_NUMBER,   // int, where 0 asks for the default
  FLAG_LIST,     // Strings, to which each use adds one
  FLAG_PIPELINE, // bool, and its value adds to the passes
} FlagKind;

typedef struct Flag {
  const char *name, *value_name;
  Command commands; // those that take it
  FlagKind kind;
  size_t offset;
  const char *help;
  unsigned ignored_when; // Situation bits
} Flag;

// Ends with a row that has no name.
extern const Flag flags[];

// Whether the flag is given, with a value other than its default.
bool flag_is_set(const Flag *flag, const Options *options);
// Whether the flag has the same value in both. Lists are compared by their lengths.
bool flag_is_equal(const Flag *flag, const Options *a, const Options *b);
// As in "--arch", and "-o".
const char *flag_dashes(const Flag *flag);

// Prints the help of the flags that exactly these of the tool's commands take.
void print_flags(Command tool, Command commands);
// Prints that of the passes, which attn-opt takes as flags.
void print_passes(void);
void print_other_passes(void);

#endif
