// Queries, clones, diagnostics' fields, and structs from older and newer headers.
#include "harness.h"

#include <attn/compile.h>

static uint64_t printed_hash(const AttnModule *module) {
  uint64_t hash = 0;
  EXPECT(attn_module_print(module, write_hash, &hash));
  return hash;
}

// The clone outlives the original and its text.
static void check_clone(AttnContext *context, const char *path) {
  char *text = read_file(path);
  AttnModule *module = attn_module_parse(context, path, text, strlen(text));
  free(text);
  uint64_t hash = printed_hash(module);
  AttnModule *clone = attn_module_clone(module);
  attn_module_destroy(module);
  EXPECT(printed_hash(clone) == hash);
  attn_module_destroy(clone);
}

static void check_queries(AttnContext *context) {
  const char text[] = "func.func @f(%x: tensor<?x3xbf16>, %n: i64) { return %x } and no more";
  AttnModule *module = attn_module_parse(context, "f.ir", text, strcspn(text, "}") + 1);
  AttnFunction *f = attn_module_function(module, 0);
  EXPECT(f && f == attn_module_find_function(module, "f") && !strcmp(attn_function_name(f), "f"));
  EXPECT(!attn_module_function(module, 1) && !attn_module_find_function(module, "g"));
  EXPECT(attn_function_input_count(f) == 2 && attn_function_result_count(f) == 1);
  AttnType type;
  EXPECT(attn_function_input_type(f, 1, &type) && type.element == ATTN_I64 && type.rank == 0);
  EXPECT(attn_function_result_type(f, 0, &type) && type.dims[0] == ATTN_DYNAMIC &&
         type.dims[1] == 3);
  EXPECT(!strcmp(attn_element_name(type.element), "bf16") && attn_element_size(type.element) == 2);
  EXPECT(!attn_function_input_type(f, 2, &type));
  AttnCompileOptions options = {.size = sizeof options, .bias_gradient = true};
  EXPECT(!attn_compile_to_memory(module, &options, ATTN_EMIT_PLAN, NULL));
  attn_module_destroy(module);
}

static void check_location(const AttnDiagnostic *diagnostic, void *count) {
  EXPECT(diagnostic->severity == ATTN_SEVERITY_ERROR && !strcmp(diagnostic->file, "bad.ir"));
  EXPECT(diagnostic->line == 2 && diagnostic->column == 10);
  EXPECT(diagnostic->excerpt_size == strlen("  return %y") && diagnostic->caret == 9);
  ++*(int *)count;
}

static void check_diagnostic(void) {
  int count = 0;
  AttnContext *context = attn_context_create(&(AttnContextOptions){
      .size = sizeof(AttnContextOptions), .on_diagnostic = check_location, .user = &count});
  const char text[] = "\xef\xbb\xbf"
                      "func.func @f(%x: f32) {\r\n  return %y\r\n}";
  EXPECT(!attn_module_parse(context, "bad.ir", text, strlen(text)) && count == 1);
  attn_context_destroy(context);
}

static void check_growth(AttnContext *context) {
  struct {
    AttnAttentionDesc desc;
    int64_t later_field;
  } newer;
  memset(&newer, 0, sizeof newer);
  AttnAttentionDesc *desc = &newer.desc;
  desc->element = ATTN_F16;
  desc->batch = desc->heads = desc->queries = desc->keys = desc->head_dim = 8;
  AttnModule *module = attn_module_create(context);

  desc->size = sizeof newer;
  desc->name = "newer";
  EXPECT(attn_build_attention(module, desc));
  newer.later_field = 1;
  EXPECT(!attn_build_attention(module, desc));

  desc->size = offsetof(AttnAttentionDesc, mask);
  desc->name = "older";
  desc->mask = "past the end, so never read";
  EXPECT(attn_build_attention(module, desc));
  attn_module_destroy(module);
}

int main(int argc, char **argv) {
  AttnContext *context = printing_context();
  for (int k = 1; k < argc; k++)
    check_clone(context, argv[k]);
  check_queries(context);
  check_diagnostic();
  check_growth(context);
  attn_context_destroy(context);
}
