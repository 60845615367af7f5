// Composable Kernel's named backward kernels, each a graph that is written out from its name.
#include "ir/fusable.h"
#include "ir/import/import.h"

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

typedef struct Variant {
  Context *context;
  const char *name, *at;
  int stage, type, is_group;
  long head_dim;
  unsigned features;
  Module *module;
} Variant;

// Reads `_WORD`, taking the longest word that fits. Returns its place in the list, or -1.
static int accept_word(Variant *v, const char *const *words) {
  int found = -1;
  size_t longest = 0;
  for (int n = 0; *v->at == '_' && words[n]; n++) {
    size_t size = strlen(words[n]);
    if (size > longest && !strncmp(v->at + 1, words[n], size) && strchr("_", v->at[size + 1])) {
      found = n;
      longest = size;
    }
  }
  v->at += found < 0 ? 0 : longest + 1;
  return found;
}

static bool expect_word(Variant *v, Arena *arena, const char *what, const char *const *words,
                        int *found) {
  if ((*found = accept_word(v, words)) >= 0)
    return true;
  Text choices = {.arena = arena};
  for (int n = 0; words[n]; n++)
    text_format(&choices, "%s%s", !n ? "" : words[n + 1] ? ", " : " or ", words[n]);
  report_error(v->context, (Location){0}, "unknown variant '%s': after '%.*s', expected a %s: %s",
               v->name, (int)(v->at - v->name), v->name, what, choices.data);
  return false;
}

static bool refuse(const Variant *v, const char *reason) {
  return report_error(v->context, (Location){0}, "invalid variant '%s': %s", v->name, reason);
}

static bool read_head_dim(Variant *v, Arena *arena) {
  char *end = NULL;
  if (!strncmp(v->at, "_d", 2) && v->at[2] >= '1' && v->at[2] <= '9')
    v->head_dim = strtol(v->at + 2, &end, 10);
  v->at = end ? end : v->at;
  return (end && v->head_dim <= MAX_HEAD_DIM && v->head_dim % 8 == 0) ||
         refuse(v,
                arena_format(
                    arena, "after the type comes a head dim such as d128, a multiple of 8 up to %d",
                    MAX_HEAD_DIM));
}

static bool check_features(const Variant *v) {
  unsigned masks = v->features & ANY_MASK;
  const char *fault = masks & (masks - 1) ? "cmask, cmask_br and swa exclude one another"
                      : (v->features & (EBIAS | DBIAS)) == DBIAS
                          ? "dbias needs ebias, the elementwise bias that it is the gradient of"
                      : v->features & EBIAS && v->features & ALIBI
                          ? "ebias and alibi exclude each other"
                      : v->features & NOPAD && v->is_group
                          ? "nopad needs batch mode, since a group's sequences have any length"
                          : NULL;
  return !fault || refuse(v, fault);
}

static bool read_name(Variant *v, Arena *arena) {
  static const char prefix[] = "fmha_bwd";
  if (strncmp(v->name, prefix, strlen(prefix)) != 0)
    return report_error(v->context, (Location){0},
                        "unknown variant '%s': expected fmha_bwd_STAGE_TYPE_dDIM_MODE[_FEATURE...]",
                        v->name);
  v->at = v->name + strlen(prefix);
  if (!expect_word(v, arena, "stage", stages, &v->stage) ||
      !expect_word(v, arena, "type", types, &v->type) || !read_head_dim(v, arena) ||
      !expect_word(v, arena, "mode", modes, &v->is_group))
    return false;
  for (int feature; *v->at; v->features |= 1U << feature) {
    if (!expect_word(v, arena, "feature", features, &feature))
      return false;
    if (v->features >> feature & 1)
      return refuse(v, arena_format(arena, "it names %s twice", features[feature]));
  }
  return check_features(v);
}

// Names that mean one kernel give one function, and so the same bytes.
static void write_signature(Text *text, const Variant *v) {
  const char *element = v->type ? "bf16" : "f16";
  const char *shape =
      arena_format(text->arena, "%sx?x?x%ldx%s", v->is_group ? "1" : "?", v->head_dim, element);
  text_format(text, "func.func @fmha_bwd_%s_%s_d%ld_%s", stages[v->stage], types[v->type],
              v->head_dim, modes[v->is_group]);
  unsigned named = v->features & ANY_MASK ? (v->features & ~ANY_MASK) | CMASK : v->features;
  for (int n = 0; features[n]; n++)
    if (named >> n & 1)
      text_format(text, "_%s", features[n]);
  static const char *const tensors[] = {"q", "k", "v", "o", "do"};
  for (size_t n = 0; n < COUNT_OF(tensors); n++)
    text_format(text, "%s%%%s: tensor<%s, strided<[?, ?, ?, 1]>>, ", n ? "" : "(", tensors[n],
                shape);
  text_format(text, "%%lse: tensor<%sx?x?x1xf32>, %%scale: f32", v->is_group ? "1" : "?");
  if (v->is_group)
    text_format(text, ", %%query_starts: tensor<?xi32>, %%key_starts: tensor<?xi32>");
  if (v->features & ANY_MASK)
    text_format(text, ", %%mask: i32, %%left: i32, %%right: i32");
  if (v->features & EBIAS)
    text_format(text, ", %%bias: tensor<?x?x?x?x%s>", element);
  if (v->features & ALIBI)
    text_format(text, ", %%slopes: tensor<?x?xf32>");
  if (v->features & DROPOUT)
    text_format(text, ", %%dropout: f32, %%seed: tensor<2xi64>");
  for (size_t n = 0; n < GRADIENT_BIAS; n++)
    text_format(text,
                "%stensor<%s, strided<[stride(%%%s, 0), stride(%%%s, 1), stride(%%%s, 2), 1]>>",
                n ? ", " : ") -> (", shape, tensors[n], tensors[n], tensors[n]);
  if (v->features & DBIAS)
    text_format(text, ", tensor<%sx?x?x?x%s>", v->is_group ? "1" : "?", element);
  text_format(text, ") {\n");
}

// A mask of type 1 is aligned to the top left, and any other to the bottom right.
static void write_region(Text *text, const Variant *v) {
  const char *diagonal = v->features & ANY_MASK
                             ? "%i + select(min(%mask - 1, 1 - %mask), 0, %keys - %queries)"
                             : "%i + %keys - %queries";
  const char *logit = v->features & (EBIAS | ALIBI) ? "%biased" : "%score";
  if (v->features & EBIAS)
    text_format(text,
                "%%term = attn.cast %%bias[%s, %%j] : f32\n%%biased = attn.add %%score, %%term\n",
                v->is_group ? "0, %h, %query_starts[%b] + %i" : "%b, %h, %i");
  if (v->features & ALIBI)
    text_format(text,
                "%%offset = attn.index %s - %%j\n%%signed = attn.cast %%offset : f32\n"
                "%%distance = attn.abs %%signed\n%%term = attn.mul %%distance, %%slopes[%%b, %%h]\n"
                "%%biased = attn.sub %%score, %%term\n",
                diagonal);
  if (v->features & ANY_MASK)
    text_format(text,
                "%%seen = attn.mask keys [select(min(%%left, %%mask - 1), %s - %%left, 0), "
                "select(min(%%right, %%mask - 1), %s + %%right + 1, %%keys)) fill -inf\n"
                "%%masked = attn.select %%seen, %s, -inf\n",
                diagonal, diagonal, logit);
  text_format(text, "attn.yield %s\n", v->features & ANY_MASK ? "%masked" : logit);
}

static void write_body(Text *text, const Variant *v) {
  const char *results = v->features & DBIAS ? "%dq, %dk, %dv, %dbias" : "%dq, %dk, %dv";
  // These let tiles be fetched through range-checked buffers.
  static const char *const tiled[] = {"q", "k", "v", "do"};
  for (size_t n = 0; n < COUNT_OF(tiled); n++)
    text_format(text,
                "attn.require %ld <= stride(%%%s, 2), \"the tokens of %s may not overlap\"\n"
                "attn.require stride(%%%s, 2) <= 4194304, \"the tokens of %s may be at most 2^22 "
                "elements apart\"\n",
                v->head_dim, tiled[n], tiled[n], tiled[n], tiled[n]);
  for (const char *side = "qk"; v->features & NOPAD && *side; side++)
    text_format(
        text,
        "attn.require dim(%%%c, 2) %% %d == 0, \"nopad needs lengths that are multiples of %d\"\n",
        *side, UNPADDED_TOKENS, UNPADDED_TOKENS);
  text_format(text,
              "%s = attn.attention_grad %%q, %%k, %%v, %%do {output = %%o, lse = %%lse, scale = "
              "%%scale, stage = %s%s%s%s%s}",
              results, stage_names[STAGE_PREPROCESS + v->stage],
              v->features & DET ? ", deterministic = true" : "",
              v->is_group ? ", query_starts = %query_starts, key_starts = %key_starts" : "",
              v->features & DROPOUT ? ", dropout = %dropout, seed = %seed" : "",
              v->features & DBIAS ? ", bias = %bias" : "");
  text_format(text, " (%%score, %%b, %%h, %%i, %%j, %%queries, %%keys) {\n");
  write_region(text, v);
  text_format(text, "}\nreturn %s\n}\n", results);
}

static bool create(Arena *scratch, void *data) {
  Variant *v = data;
  if (!read_name(v, scratch))
    return false;
  Text text = {.arena = scratch};
  write_signature(&text, v);
  write_body(&text, v);
  v->module =
      import_text(v->context, &(Source){.name = v->name, .text = text.data, .size = text.size});
  return v->module != NULL;
}

AttnModule *attn_variant_create(AttnContext *context, const char *name) {
  Variant variant = {.context = context, .name = name ? name : ""};
  return context && context_guard(context, create, &variant) ? variant.module : NULL;
}
