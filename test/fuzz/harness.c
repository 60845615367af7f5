// Any input is refused with an error, or else passes through the pipeline and prints as text that
// parses back to itself. See CMakeLists.txt for how to fuzz with this.
#include "harness.h"

#include <attn/passes.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct Printed {
  char *text;
  size_t size;
} Printed;

typedef struct Errors {
  size_t count;
  bool are_expected;
} Errors;

static void require(bool holds, const char *what, const Printed *printed) {
  if (holds)
    return;
  (void)fprintf(stderr, "%s\n%s", what, printed ? printed->text : "");
  abort();
}

static bool write_stream(const void *bytes, size_t size, void *stream) {
  return fwrite(bytes, 1, size, stream) == size;
}

static void note_error(const AttnDiagnostic *diagnostic, void *user) {
  Errors *errors = user;
  if (diagnostic->severity != ATTN_SEVERITY_ERROR)
    return;
  errors->count++;
  if (!errors->are_expected || !diagnostic->line)
    attn_diagnostic_print(diagnostic, write_stream, stderr);
  require(diagnostic->line > 0, "an error has no location", NULL);
}

static Printed print(const AttnModule *module) {
  Printed printed = {0};
  FILE *stream = open_memstream(&printed.text, &printed.size);
  require(stream && attn_module_print(module, write_stream, stream) && fclose(stream) == 0,
          "printing failed", NULL);
  return printed;
}

static size_t count_requirements(const char *text) {
  size_t count = 0;
  for (const char *at = text; (at = strstr(at, "\n  attn.require ")); at++)
    count++;
  return count;
}

// Printed requirements come before the ops, so an op may see tied sizes sooner than it first did
// and state its own needs more simply. Then the text must be stable from there on.
static void check_round_trip(AttnContext *context, const AttnModule *module, bool may_learn) {
  Printed first = print(module);
  AttnModule *again = attn_module_parse(context, "printed", first.text, first.size);
  require(again != NULL, "printed text does not parse:", &first);
  Printed second = print(again);
  size_t requirements = count_requirements(first.text);
  if (may_learn && requirements > 0 && count_requirements(second.text) > requirements) {
    check_round_trip(context, again, false);
  } else if (strcmp(first.text, second.text) != 0) {
    (void)fprintf(stderr, "%s\n", second.text);
    require(false, "that is how this text came back:", &first);
  }
  free(first.text);
  free(second.text);
  attn_module_destroy(again);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  Errors errors = {.are_expected = true};
  AttnContextOptions options = {
      .size = sizeof options, .on_diagnostic = note_error, .user = &errors};
  AttnContext *context = attn_context_create(&options);
  AttnModule *module = attn_module_parse(context, "input", (const char *)data, size);
  require(!module == (errors.count > 0), "the result and the errors disagree", NULL);
  if (module) {
    errors.are_expected = false;
    check_round_trip(context, module, true);
    require(attn_module_run_passes(module, NULL), "the passes failed on a valid graph", NULL);
    check_round_trip(context, module, true);
    attn_module_destroy(module);
  }
  attn_context_destroy(context);
  return 0;
}
