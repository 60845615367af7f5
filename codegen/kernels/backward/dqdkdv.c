// The main stage. Each side is a pair of tensors, (K, V) or (Q, dO). A lane keeps its row of the
// own pair, and the other pair passes through LDS twice: by columns to give S and dP, and by tokens
// to meet dS and P.
//
// A step has two halves with a barrier after each. Each half fills the tiles that the other reads,
// so one copy of them is enough. dQ's product runs a step late, beside the exponentials.
#include "codegen/kernels/backward/subnormals.h"
#include "codegen/kernels/backward/weights.h"
#include "codegen/kernels/kernels.h"

#include "ir/bounds.h"

typedef struct Place {
  Val head, token;
} Place;

enum { BEFORE, NOW, NEXT, AFTER_NEXT, PLACE_COUNT };

typedef struct Stream {
  Tile tile;
  Val lds, *registers; // NULL when the role has no use for it
} Stream;

typedef struct Walk {
  Kernel *k;
  const Share *share;
  Span reach;
  Weigher weigher;
  QueryAdder adder;
  Stream streams[2][2]; // by Contraction, and by place in the pair
  Statistics fetched;   // variables
  Val *rows[2];
  Val *sums[2]; // variables
  // NULL unless subnormals.h applies. The scale of dS is a variable, and the votes are in LDS.
  Val output_gradient_scale, score_gradient_scale, votes;
} Walk;

static Sheet side_sheet(const Share *share, int side, const Storage *storage) {
  return (side == ATTENTION_K ? key_sheet : query_sheet)(share->tiling->k, share->backward->problem,
                                                         storage);
}

static Sheet operand_sheet(const Share *share, int side, int pair) {
  const Problem *problem = share->backward->problem;
  const Storage *storages[2][2] = {{problem->q, share->backward->gradient},
                                   {problem->k, problem->v}};
  // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): a side is 0 or 1.
  return side_sheet(share, side, storages[side][pair]);
}

static const Storage *result_of(const Share *share, int pair) {
  return share->role->side == ATTENTION_K ? share->backward->results[ATTENTION_K + pair]
                                          : share->backward->query_sums;
}

static int padded_width(const Share *share, int pair) {
  return padded_rows(&share->tiling->fragments,
                     (int)result_of(share, pair)->type->dims[AXIS_COLUMN]->number);
}

// All the steps of one head, then those of the next. After the last there is nothing to fetch.
static Place next_place(const Walk *walk, Place place) {
  Kernel *k = walk->k;
  Val token = plus(k, place.token, walk->share->backward->step), head = plus(k, place.head, 1);
  Val moves_on = both(k, negation(k, less(k, token, walk->reach.end)),
                      less(k, head, add(k, walk->share->first_head, walk->share->head_count)));
  if (expr_equals(walk->share->backward->problem->group, 1) ||
      walk->share->role->side == ATTENTION_Q)
    return (Place){place.head, token};
  return (Place){choose(k, moves_on, head, place.head),
                 choose(k, moves_on, walk->reach.begin, token)};
}

static bool stages_statistics(const Walk *walk, Contraction contraction) {
  return contraction == OVER_COLUMNS && walk->share->role->side == ATTENTION_K;
}

static void fetch(const Walk *walk, Contraction contraction, Place place) {
  Kernel *k = walk->k;
  Val start = walk->share->starts[1 - walk->share->role->side];
  TokenRange range = {add(k, start, walk->reach.begin), add(k, start, walk->reach.end), false};
  k->indices[SCORE_HEAD] = place.head;
  for (const Stream *s = walk->streams[contraction]; s < walk->streams[contraction] + 2; s++)
    if (s->registers)
      tile_fetch(&s->tile, s->registers, add(k, start, place.token), range);
  if (stages_statistics(walk, contraction))
    set_all(k, walk->fetched.of, weigher_fetch(&walk->weigher, place.token).of, STATISTIC_COUNT);
}

// Whether the reach of a block of queries may hold a key that none of them sees.
static bool may_meet_dirty_keys(const Walk *walk) {
  const Problem *problem = walk->share->backward->problem;

  return walk->share->role->side == ATTENTION_Q &&
         (problem->visible.count > 1 || attention_lengths(problem->op, &(SequenceLength){0}, 1) ||
          keys_may_have_holes(problem, &problem->visible, false) ||
          attention_hides_outside_bounds(problem->op));
}

static void commit(const Walk *walk, Contraction contraction) {
  Kernel *k = walk->k;
  for (const Stream *s = walk->streams[contraction]; s < walk->streams[contraction] + 2; s++) {
    if (!s->registers)
      continue;
    for (int n = 0; contraction == OVER_TOKENS && may_meet_dirty_keys(walk) &&
                    n < s->tile.passes * s->tile.runs;
         n++)
      set(k, s->registers[n],
          clear_non_finite(k, walk->share->backward->problem->element, get(k, s->registers[n])));
    bool is_lifted = walk->output_gradient_scale && walk->share->role->side == ATTENTION_K &&
                     s == &walk->streams[contraction][1];
    for (int n = 0; is_lifted && n < s->tile.passes * s->tile.runs; n++)
      set(k, s->registers[n], scale_words(k, get(k, s->registers[n]), walk->output_gradient_scale));
    tile_commit(&s->tile, s->registers, s->lds);
  }
  if (!stages_statistics(walk, contraction))
    return;
  Statistics fetched;
  for (int n = 0; n < STATISTIC_COUNT; n++)
    fetched.of[n] = get(k, walk->fetched.of[n]);
  weigher_commit(&walk->weigher, fetched);
}

// What the sums over dS, or over P, must be multiplied by just now.
static Val sum_factor(const Walk *walk, int pair) {
  Kernel *k = walk->k;
  Val factor = walk->weigher.scales[pair];
  if (!walk->output_gradient_scale)
    return factor;
  Val scale = pair ? mul(k, walk->output_gradient_scale, float32(k, SUBNORMAL_LIFT))
                   : get(k, walk->score_gradient_scale);
  return mul(k, factor, fast_reciprocal(k, scale));
}

static void add_to_queries(const Walk *walk, const Val *products, Place place, Val factor) {
  walk->k->indices[SCORE_HEAD] = place.head;
  adder_add(&walk->adder, products, place.token, factor);
}

// Packs dS, or P, as an operand.
static Val *pack_operand(const Walk *walk, Step step, int pair, const Val *elements) {
  Kernel *k = walk->k;
  if (!walk->output_gradient_scale)
    return step_operand(&walk->weigher, step, elements, NULL);
  if (pair)
    return step_operand(&walk->weigher, step, elements, float32(k, SUBNORMAL_LIFT));
  const Tiling *t = walk->share->tiling;
  Val *words = step_operand(&walk->weigher, step, elements, get(k, walk->score_gradient_scale));
  vote_on_overflow(t, walk->votes, words, operand_words(t, walk->share->backward->step));
  return words;
}

static Val must_lower_scale(const Walk *walk) {
  Kernel *k = walk->k;
  return both(k, any_vote(walk->share->tiling, walk->votes),
              less(k, float32(k, 1), get(k, walk->score_gradient_scale)));
}

// Returns the operand, packed again at a lower scale for as long as some wave's has overflowed.
static Val *settle_score_gradient(const Walk *walk, Step step, const Val *elements, Val *words) {
  Kernel *k = walk->k;
  const Tiling *t = walk->share->tiling;
  int count = operand_words(t, walk->share->backward->step);
  for (int n = 0; n < count; n++)
    words[n] = variable(k, words[n]);
  Branch overflow = begin_rare_if(k, must_lower_scale(walk));
  LLVMBasicBlockRef again = begin_repeat(k);
  Val decay = float32(k, 1.0 / SCALE_STEP);
  set(k, walk->score_gradient_scale, mul(k, get(k, walk->score_gradient_scale), decay));
  scale_accumulators(t, walk->sums[0], padded_width(walk->share, 0), decay);
  barrier(k); // all have read the last votes
  set_all(k, words, pack_operand(walk, step, 0, elements), count);
  barrier(k);
  repeat_if(k, again, must_lower_scale(walk));
  end_if(k, overflow);
  return get_all(k, words, count);
}

static void take_step(const Walk *walk, const Place *places) {
  Kernel *k = walk->k;
  const Tiling *t = walk->share->tiling;
  int tokens = walk->share->backward->step;
  bool adds_to_dq = walk->share->role->adds_to_dq;
  k->indices[SCORE_HEAD] = places[NOW].head;
  Step step = step_begin(&walk->weigher, places[NOW].token);
  Val *products[2] = {0}, *elements[2], *operands[2] = {0};
  for (int pair = 0; pair < 2 && walk->rows[pair]; pair++) {
    const Stream *s = &walk->streams[OVER_COLUMNS][pair];
    Val *accumulators = zero_accumulators(t, tokens);
    tile_multiply(&s->tile, s->lds, 0, tokens, walk->rows[pair], NULL, accumulators);
    products[pair] = accumulated_elements(t, accumulators, tokens);
  }
  Val *of_queries = adds_to_dq ? adder_multiply(&walk->adder) : NULL;
  Val query_factor = sum_factor(walk, 0);
  for (int n = 0; walk->output_gradient_scale && products[1] && n < walk->weigher.per_lane; n++)
    products[1][n] = mul(k, products[1][n], fast_reciprocal(k, walk->output_gradient_scale));
  step_weigh(&walk->weigher, step, products[0], products[1], elements);
  for (int pair = 0; pair < 2; pair++)
    if (walk->share->role->wants[pair])
      operands[pair] = pack_operand(walk, step, pair, elements[pair]);
  commit(walk, OVER_TOKENS);
  fetch(walk, OVER_TOKENS, places[NEXT]);
  keep_order(k);
  barrier(k);

  if (walk->output_gradient_scale && operands[0])
    operands[0] = settle_score_gradient(walk, step, elements[0], operands[0]);
  for (int pair = 1; pair >= 0; pair--) {
    const Stream *s = &walk->streams[OVER_TOKENS][pair];
    if (!s->registers)
      continue;
    int count = accumulator_count(t, s->tile.columns);
    Val *sums = get_all(k, walk->sums[pair], count);
    tile_multiply(&s->tile, s->lds, 0, tokens, operands[pair], NULL, sums);
    set_all(k, walk->sums[pair], sums, count);
  }
  commit(walk, OVER_COLUMNS);
  fetch(walk, OVER_COLUMNS, places[AFTER_NEXT]);
  if (adds_to_dq) {
    exchange_write(&walk->adder.tile, walk->adder.lds, operands[0]);
    add_to_queries(walk, of_queries, places[BEFORE], query_factor);
  }
  keep_order(k);
  barrier(k);
}

static Stream open_stream(const Walk *walk, Contraction contraction, int pair, Val lds,
                          int offset) {
  const Share *share = walk->share;
  Stream stream = {.tile =
                       tile_create(share->tiling, operand_sheet(share, 1 - share->role->side, pair),
                                   contraction, share->backward->step, false),
                   .lds = byte_address(walk->k, lds, int32(walk->k, offset))};
  stream.registers = tile_registers(&stream.tile);
  return stream;
}

static void choose_scales(Walk *walk, Val votes) {
  Kernel *k = walk->k;
  const Share *share = walk->share;
  bool owns_queries = share->role->side == ATTENTION_Q;
  Span own = {share->first_row, plus(k, share->first_row, share->backward->rows)};
  walk->output_gradient_scale = output_gradient_scale(share, owns_queries ? own : walk->reach);
  walk->score_gradient_scale = variable(k, float32(k, SUBNORMAL_LIFT));
  walk->votes = votes;
  const Tiling *t = share->tiling;
  int words = operand_words(t, padded_depth(&t->fragments, share->backward->problem->value_dim));
  for (int n = 0; owns_queries && n < words; n++)
    walk->rows[1][n] = scale_words(k, walk->rows[1][n], walk->output_gradient_scale);
}

static void prepare(Walk *walk, Val lds, Place first) {
  Kernel *k = walk->k;
  const Share *share = walk->share;
  const Role *role = share->role;
  RoleLds at = role_lds(k->target, share->backward, role);
  walk->weigher = weigher_create(share, byte_address(k, lds, int32(k, at.statistics)));
  for (int n = 0; n < STATISTIC_COUNT; n++)
    walk->fetched.of[n] = variable(k, float32(k, 0));
  for (int pair = 0; pair < 2; pair++) {
    if (role->wants[pair])
      walk->streams[OVER_TOKENS][pair] =
          open_stream(walk, OVER_TOKENS, pair, lds, at.by_tokens[pair]);
    if (!role_multiplies(role, pair))
      continue;
    walk->streams[OVER_COLUMNS][pair] =
        open_stream(walk, OVER_COLUMNS, pair, lds, at.by_columns[pair]);
    Sheet own = operand_sheet(share, role->side, pair);
    walk->rows[pair] =
        row_load(share->tiling, &own,
                 add(k, share->starts[role->side], share_clamp(share, role->side, share->row)));
  }
  fetch(walk, OVER_COLUMNS, first);
  fetch(walk, OVER_TOKENS, first);
  if (share->backward->magnitudes)
    choose_scales(walk, byte_address(k, lds, int32(k, at.votes)));
  if (role->adds_to_dq)
    walk->adder = adder_create(share, byte_address(k, lds, int32(k, at.exchange)));
  commit(walk, OVER_COLUMNS);
  fetch(walk, OVER_COLUMNS, next_place(walk, first));
  barrier(k);
}

static void walk_reach(Walk *walk, Val lds) {
  Kernel *k = walk->k;
  const Share *share = walk->share;
  int tokens = share->backward->step;
  Place first = {share->first_head, walk->reach.begin};
  prepare(walk, lds, first);
  Place next = next_place(walk, first), slots[PLACE_COUNT];
  Place places[PLACE_COUNT + 1] = {first, first, next, next_place(walk, next)};
  for (int n = 0; n < PLACE_COUNT; n++)
    slots[n] = (Place){variable(k, places[n].head), variable(k, places[n].token)};
  Val steps = quotient(k, plus(k, sub(k, walk->reach.end, walk->reach.begin), tokens - 1),
                       int32(k, tokens));
  Loop loop = begin_loop(k, int32(k, 0), mul(k, steps, share->head_count), int32(k, 1));
  for (int n = 0; n < PLACE_COUNT; n++)
    places[n] = (Place){get(k, slots[n].head), get(k, slots[n].token)};
  take_step(walk, places);
  places[PLACE_COUNT] = next_place(walk, places[AFTER_NEXT]);
  for (int n = 0; n < PLACE_COUNT; n++) {
    set(k, slots[n].head, places[n + 1].head);
    set(k, slots[n].token, places[n + 1].token);
  }
  end_loop(k, loop);
  if (share->role->adds_to_dq)
    add_to_queries(walk, adder_multiply(&walk->adder),
                   (Place){get(k, slots[BEFORE].head), get(k, slots[BEFORE].token)},
                   sum_factor(walk, 0));
  k->indices[SCORE_HEAD] = share->first_head;
}

// With no `walk`, stores zeros.
static void store_sums(const Share *share, const Walk *walk) {
  const Tiling *t = share->tiling;
  Kernel *k = t->k;
  int side = share->role->side;
  Branch has_row = begin_if(k, less(k, share->row, share->counts[side]));
  for (int pair = 0; pair < 2; pair++) {
    if (!share->role->wants[pair])
      continue;
    int width = padded_width(share, pair);
    Val *sums = walk ? get_all(k, walk->sums[pair], accumulator_count(t, width))
                     : zero_accumulators(t, width);
    Val *elements = accumulated_elements(t, sums, width);
    for (int n = 0; walk && n < width / t->fragments.groups; n++)
      elements[n] = mul(k, elements[n], sum_factor(walk, pair));
    Sheet sheet = side_sheet(share, side, result_of(share, pair));
    row_store(t, &sheet, add(k, share->starts[side], share->row), expr_constant(k->exprs, 0),
              (int)sheet.storage->type->dims[AXIS_COLUMN]->number, elements, NULL);
  }
  end_if(k, has_row);
}

static void store_zeros_if(const Share *share, Val condition) {
  Kernel *k = share->tiling->k;
  Branch idle = begin_if(k, condition);
  if (share->role->side == ATTENTION_K)
    store_sums(share, NULL);
  end_if(k, idle);
  return_if(k, condition);
}

static void play_role(const Tiling *t, const Backward *backward, const Role *role, Val number,
                      Val lds) {
  Kernel *k = t->k;
  Share share = locate_share(t, backward, role, number);
  Val is_idle =
      negation(k, less(k, int32(k, 0), minimum(k, share.counts[1 - role->side], share.head_count)));
  store_zeros_if(&share, share.is_outside ? either(k, is_idle, share.is_outside) : is_idle);
  Walk walk = {.k = k, .share = &share, .reach = share_reach(&share)};
  store_zeros_if(&share, negation(k, less(k, walk.reach.begin, walk.reach.end)));
  if (role->side == ATTENTION_K && backward->problem->op->attr.attention.dropout)
    walk.reach.begin = both(k, walk.reach.begin, int32(k, -backward->step));
  for (int pair = 0; pair < 2; pair++) {
    int width = role->wants[pair] ? padded_width(&share, pair) : 0;
    walk.sums[pair] = accumulator_variables(t, width);
  }
  walk_reach(&walk, lds);
  store_sums(&share, &walk);
}

void emit_dqdkdv(Kernel *k, const Launch *launch) {
  const Backward *backward = launch->backward;
  const Role *last = &backward->roles[backward->role_count - 1];
  Tiling tiling = tiling_create(k, backward->fragments, launch->threads);
  int bytes = 0;
  for (const Role *role = backward->roles; role <= last; role++) {
    int needed = role_lds(k->target, backward, role).bytes;
    bytes = needed > bytes ? needed : bytes;
  }
  Val lds = k->vendor->declare_lds(k, bytes), number = k->indices[INDEX_WORKGROUP];
  for (const Role *role = backward->roles; role < last; role++) {
    Val count = emit_expr32(k, expr_mul(k->exprs, role->head_sets, role->blocks));
    Val is_own = less(k, number, count);
    Branch own = begin_if(k, is_own);
    play_role(&tiling, backward, role, number, lds);
    end_if(k, own);
    return_if(k, is_own);
    number = sub(k, number, count);
  }
  play_role(&tiling, backward, last, number, lds);
}
