// For each "MASK/QUERIESxKEYS", prints the decoded fields and the keys that each query then sees.
#include "harness.h"

enum { MAX_TOKENS = 8 };

// With equal scores and V the identity, a row of the result is not 0 at its visible keys.
static void print_rows(AttnContext *context, const char *mask, long queries, long keys) {
  AttnModule *module = attn_module_create(context);
  AttnAttentionDesc desc = {.size = sizeof desc,
                            .element = ATTN_F32,
                            .batch = 1,
                            .heads = 1,
                            .queries = queries,
                            .keys = keys,
                            .head_dim = keys,
                            .mask = mask};
  AttnFunction *function = attn_build_attention(module, &desc);
  float zeros[MAX_TOKENS * MAX_TOKENS] = {0}, identity[MAX_TOKENS * MAX_TOKENS] = {0};
  float result[MAX_TOKENS * MAX_TOKENS];
  AttnType types[3];
  for (size_t k = 0; k < COUNT_OF(types); k++)
    EXPECT(attn_function_input_type(function, k, &types[k]));
  for (long j = 0; j < keys; j++)
    identity[j * keys + j] = 1;
  EXPECT(attn_function_interpret(function, types, (const void *[]){zeros, zeros, identity},
                                 (void *[]){result}));
  for (long k = 0; k < queries * keys; k++)
    printf("%s%d", k % keys ? "" : " ", result[k] != 0);
  attn_module_destroy(module);
}

int main(int argc, char **argv) {
  AttnContext *context = printing_context();
  for (int k = 1; k < argc; k++) {
    char *shape = strchr(argv[k], '/');
    if (shape)
      *shape++ = '\0';
    AttnWindow window;
    memset(&window, 0x55, sizeof window);
    bool is_valid = attn_window_decode(context, argv[k], &window);
    printf("'%s' %s %s left=%d right=%d sinks=%d", argv[k], is_valid ? "is" : "leaves",
           window.is_bottom_right ? "bottom" : "top", window.left, window.right,
           window.sink_tokens);
    if (shape) {
      long queries = strtol(shape, &shape, 10), keys = strtol(shape + 1, NULL, 10);
      EXPECT(queries <= MAX_TOKENS && keys <= MAX_TOKENS);
      print_rows(context, argv[k], queries, keys);
    }
    printf("\n");
  }
  attn_context_destroy(context);
}
