// Composable Kernel's named backward kernels, each a graph that is written out from its name.
#include "ir/api.h"
#include "ir/text/printer.h"

#include <attn/variants.h>

#include <stdlib.h>
#include <string.h>

enum {
  CMASK = 1 << 0,
  CMASK_BR = 1 << 1,
  SWA = 1 << 2,
  DET = 1 << 3,
  DROPOUT = 1 << 4,
  EBIAS = 1 << 5,
  DBIAS = 1 << 6,
  ALIBI = 1 << 7,
  NOPAD = 1 << 8,
  ANY_MASK = CMASK | CMASK_BR | SWA,
};

enum { UNPADDED_TOKENS = 128 };

// Each list ends with NULL. Stages are in the order of their launches, and features of their bits.
static const char *const stages[] = {"ograd_dot_o", "dqdkdv", "convert_dq", NULL};
static const char *const types[] = {"fp16", "bf16", NULL};
static const char *const modes[] = {"batch", "group", NULL};
static const char *const features[] = {"cmask", "cmask_br", "swa",   "det",   "dropout",
                                       "ebias", "dbias",    "alibi", "nopad", NULL};

#define IN_MODE(name, mode)                                                                        \
  "fmha_bwd_ograd_dot_o_" name mode, "fmha_bwd_dqdkdv_" name mode, "fmha_bwd_convert_dq_" name mode
#define IN_BOTH_MODES(name) IN_MODE(name, "_batch"), IN_MODE(name, "_group")
#define WITH(feature)                                                                              \
  "fmha_bwd_dqdkdv_fp16_d128_batch_" feature, "fmha_bwd_dqdkdv_bf16_d128_batch_" feature
// NOLINTBEGIN(bugprone-suspicious-missing-comma): the macros join each name from parts.
static const char *const listed[] = {IN_BOTH_MODES("fp16_d64"),
                                     IN_BOTH_MODES("fp16_d128"),
                                     IN_BOTH_MODES("fp16_d256"),
                                     IN_BOTH_MODES("bf16_d64"),
                                     IN_BOTH_MODES("bf16_d128"),
                                     IN_BOTH_MODES("bf16_d256"),
                                     WITH("cmask"),
                                     WITH("cmask_br"),
                                     WITH("swa"),
                                     WITH("det"),
                                     WITH("cmask_det"),
                                     WITH("dropout"),
                                     WITH("ebias"),
                                     WITH("ebias_dbias"),
                                     WITH("alibi"),
                                     WITH("nopad"),
                                     "fmha_bwd_dqdkdv_fp16_d128_group_cmask",
                                     "fmha_bwd_dqdkdv_bf16_d128_group_cmask"};
// NOLINTEND(bugprone-suspicious-missing-comma)

const char *attn_variant_name(size_t index) {
  return index < COUNT_OF(listed) ? listed[index] : NULL;
}

typedef struct Request {
  Context *context;
  const char *name, *at;
  int stage, type, is_group;
  long head_dim;
  unsigned features;
  Module *module;
} Request;

// Reads `_WORD`, taking the longest word that fits. Returns its place in the list, or -1.
static int accept_word(Request *r, const char *const *words) {
  int found = -1;
  size_t longest = 0;
  for (int n = 0; *r->at == '_' && words[n]; n++) {
    size_t size = strlen(words[n]);
    if (size > longest && !strncmp(r->at + 1, words[n], size) && strchr("_", r->at[size + 1])) {
      found = n;
      longest = size;
    }
  }
  r->at += found < 0 ? 0 : longest + 1;
  return found;
}

static bool expect_word(Request *r, Arena *arena, const char *what, const char *const *words,
                        int *found) {
  if ((*found = accept_word(r, words)) >= 0)
    return true;
  Text choices = {.arena = arena};
  for (int n = 0; words[n]; n++)
    text_format(&choices, "%s%s", !n ? "" : words[n + 1] ? ", " : " or ", words[n]);
  report_error(r->context, (Location){0}, "unknown variant '%s': after '%.*s', expected a %s: %s",
               r->name, (int)(r->at - r->name), r->name, what, choices.data);
  return false;
}

static bool refuse(const Request *r, const char *reason) {
  return report_error(r->context, (Location){0}, "invalid variant '%s': %s", r->name, reason);
}

static bool read_head_dim(Request *r) {
  char *end = NULL;
  if (!strncmp(r->at, "_d", 2) && r->at[2] >= '1' && r->at[2] <= '9')
    r->head_dim = strtol(r->at + 2, &end, 10);
  r->at = end ? end : r->at;
  return (end && r->head_dim <= 256 && r->head_dim % 8 == 0) ||
         refuse(r, "after the type comes a head dim such as d128, a multiple of 8 up to 256");
}

static bool check_features(const Request *r) {
  unsigned masks = r->features & ANY_MASK;
  const char *fault = masks & (masks - 1) ? "cmask, cmask_br and swa exclude one another"
                      : (r->features & (EBIAS | DBIAS)) == DBIAS
                          ? "dbias needs ebias, the elementwise bias that it is the gradient of"
                      : r->features & EBIAS && r->features & ALIBI
                          ? "ebias and alibi exclude each other"
                      : r->features & NOPAD && r->is_group
                          ? "nopad needs batch mode, since a group's sequences have any length"
                          : NULL;
  return !fault || refuse(r, fault);
}

static bool read_name(Request *r, Arena *arena) {
  static const char prefix[] = "fmha_bwd";
  if (strncmp(r->name, prefix, strlen(prefix)) != 0)
    return report_error(r->context, (Location){0},
                        "unknown variant '%s': expected fmha_bwd_STAGE_TYPE_dDIM_MODE[_FEATURE...]",
                        r->name);
  r->at = r->name + strlen(prefix);
  if (!expect_word(r, arena, "stage", stages, &r->stage) ||
      !expect_word(r, arena, "type", types, &r->type) || !read_head_dim(r) ||
      !expect_word(r, arena, "mode", modes, &r->is_group))
    return false;
  for (int feature; *r->at; r->features |= 1U << feature) {
    if (!expect_word(r, arena, "feature", features, &feature))
      return false;
    if (r->features >> feature & 1)
      return refuse(r, arena_format(arena, "it names %s twice", features[feature]));
  }
  return check_features(r);
}

// Names that mean one kernel give one function, and so the same bytes.
static void write_signature(Text *text, const Request *r) {
  const char *element = r->type ? "bf16" : "f16";
  const char *shape =
      arena_format(text->arena, "%sx?x?x%ldx%s", r->is_group ? "1" : "?", r->head_dim, element);
  text_format(text, "func.func @fmha_bwd_%s_%s_d%ld_%s", stages[r->stage], types[r->type],
              r->head_dim, modes[r->is_group]);
  unsigned named = r->features & ANY_MASK ? (r->features & ~ANY_MASK) | CMASK : r->features;
  for (int n = 0; features[n]; n++)
    if (named >> n & 1)
      text_format(text, "_%s", features[n]);
  static const char *const tensors[] = {"q", "k", "v", "o", "do"};
  for (size_t n = 0; n < COUNT_OF(tensors); n++)
    text_format(text, "%s%%%s: tensor<%s, strided<[?, ?, ?, 1]>>, ", n ? "" : "(", tensors[n],
                shape);
  text_format(text, "%%lse: tensor<%sx?x?x1xf32>, %%scale: f32", r->is_group ? "1" : "?");
  if (r->is_group)
    text_format(text, ", %%query_starts: tensor<?xi32>, %%key_starts: tensor<?xi32>");
  if (r->features & ANY_MASK)
    text_format(text, ", %%mask: i32, %%left: i32, %%right: i32");
  if (r->features & EBIAS)
    text_format(text, ", %%bias: tensor<?x?x?x?x%s>", element);
  if (r->features & ALIBI)
    text_format(text, ", %%slopes: tensor<?x?xf32>");
  if (r->features & DROPOUT)
    text_format(text, ", %%dropout: f32, %%seed: tensor<2xi64>");
  for (size_t n = 0; n < GRADIENT_BIAS; n++)
    text_format(text,
                "%stensor<%s, strided<[stride(%%%s, 0), stride(%%%s, 1), stride(%%%s, 2), 1]>>",
                n ? ", " : ") -> (", shape, tensors[n], tensors[n], tensors[n]);
  if (r->features & DBIAS)
    text_format(text, ", tensor<%sx?x?x?x%s>", r->is_group ? "1" : "?", element);
  text_format(text, ") {\n");
}

// A mask of type 1 is aligned to the top left, and any other to the bottom right.
static void write_region(Text *text, const Request *r) {
  const char *diagonal = r->features & ANY_MASK
                             ? "%i + select(min(%mask - 1, 1 - %mask), 0, %keys - %queries)"
                             : "%i + %keys - %queries";
  const char *logit = r->features & (EBIAS | ALIBI) ? "%biased" : "%score";
  if (r->features & EBIAS)
    text_format(text,
                "%%term = attn.cast %%bias[%s, %%j] : f32\n%%biased = attn.add %%score, %%term\n",
                r->is_group ? "0, %h, %query_starts[%b] + %i" : "%b, %h, %i");
  if (r->features & ALIBI)
    text_format(text,
                "%%offset = attn.index %s - %%j\n%%signed = attn.cast %%offset : f32\n"
                "%%distance = attn.abs %%signed\n%%term = attn.mul %%distance, %%slopes[%%b, %%h]\n"
                "%%biased = attn.sub %%score, %%term\n",
                diagonal);
  if (r->features & ANY_MASK)
    text_format(text,
                "%%seen = attn.mask keys [select(min(%%left, %%mask - 1), %s - %%left, 0), "
                "select(min(%%right, %%mask - 1), %s + %%right + 1, %%keys)) fill -inf\n"
                "%%masked = attn.select %%seen, %s, -inf\n",
                diagonal, diagonal, logit);
  text_format(text, "attn.yield %s\n", r->features & ANY_MASK ? "%masked" : logit);
}

static void write_body(Text *text, const Request *r) {
  const char *results = r->features & DBIAS ? "%dq, %dk, %dv, %dbias" : "%dq, %dk, %dv";
  // These let tiles be fetched through range-checked buffers.
  static const char *const tiled[] = {"q", "k", "v", "do"};
  for (size_t n = 0; n < COUNT_OF(tiled); n++)
    text_format(text,
                "attn.require %ld <= stride(%%%s, 2), \"the tokens of %s may not overlap\"\n"
                "attn.require stride(%%%s, 2) <= 4194304, \"the tokens of %s may be at most 2^22 "
                "elements apart\"\n",
                r->head_dim, tiled[n], tiled[n], tiled[n], tiled[n]);
  for (const char *side = "qk"; r->features & NOPAD && *side; side++)
    text_format(
        text,
        "attn.require dim(%%%c, 2) %% %d == 0, \"nopad needs lengths that are multiples of %d\"\n",
        *side, UNPADDED_TOKENS, UNPADDED_TOKENS);
  text_format(text,
              "%s = attn.attention_grad %%q, %%k, %%v, %%do {output = %%o, lse = %%lse, scale = "
              "%%scale, stage = %s%s%s%s%s}",
              results, stage_names[STAGE_PREPROCESS + r->stage],
              r->features & DET ? ", deterministic = true" : "",
              r->is_group ? ", query_starts = %query_starts, key_starts = %key_starts" : "",
              r->features & DROPOUT ? ", dropout = %dropout, seed = %seed" : "",
              r->features & DBIAS ? ", bias = %bias" : "");
  text_format(text, " (%%score, %%b, %%h, %%i, %%j, %%queries, %%keys) {\n");
  write_region(text, r);
  text_format(text, "}\nreturn %s\n}\n", results);
}

static bool create(Arena *scratch, void *data) {
  Request *r = data;
  if (!read_name(r, scratch))
    return false;
  Text text = {.arena = scratch};
  write_signature(&text, r);
  write_body(&text, r);
  r->module = attn_module_parse(r->context, r->name, text.data, text.size);
  return r->module != NULL;
}

AttnModule *attn_variant_create(AttnContext *context, const char *name) {
  Request request = {.context = context, .name = name ? name : ""};
  return context && context_guard(context, create, &request) ? request.module : NULL;
}
