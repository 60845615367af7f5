#include "codegen/tile/dropout.h"

#include "ir/philox.h"

#include <string.h>

static Val load_operand(Kernel *k, const Problem *problem, int position, int index) {
  const Expr *at = expr_constant(k->exprs, index);
  return load_element(k, &(Indices){0}, k->program->storage[problem->op->operands[position]->id],
                      &at);
}

static Val kept_share(Kernel *k, const Problem *problem) {
  return sub(k, float32(k, 1), load_operand(k, problem, problem->op->attr.attention.dropout, 0));
}

Val dropout_factor(Kernel *k, const Problem *problem) {
  if (!problem->op->attr.attention.dropout)
    return NULL;
  Val kept = kept_share(k, problem), zero = float32(k, 0);
  return choose(k, less(k, zero, kept), quotient(k, float32(k, 1), kept), zero);
}

static Val shift_down(Kernel *k, Val value, int bits) {
  return LLVMBuildLShr(k->builder, value, int_like(value, bits), "");
}

static Val half_of(Kernel *k, Val wide, int half) {
  return resize(k, shift_down(k, wide, 32 * half), k->i32);
}

static Val mix(Kernel *k, Val a, Val b, Val c) {
  return LLVMBuildXor(k->builder, a, LLVMBuildXor(k->builder, b, c, ""), "");
}

Val *dropout_draw(Kernel *k, const Problem *problem, const Indices *row, Val query, Val key) {
  int position = problem->op->attr.attention.seed;
  Val seed = load_operand(k, problem, position, 0);
  const Expr *head =
      expr_add(k->exprs, expr_mul(k->exprs, problem->indices[SCORE_BATCH], problem->heads),
               problem->indices[SCORE_HEAD]);
  Val lane = either(k, both(k, key, int32(k, DROPOUT_SQUARE - 1)),
                    times(k, both(k, query, int32(k, 8)), 4));
  Val counter = add(k, load_operand(k, problem, position, 1),
                    emit_expr(k, row, expr_scale(k->exprs, head, 64)));
  counter = add(k, counter, lane);
  Val square = int32(k, DROPOUT_SQUARE);
  Val words[] = {half_of(k, counter, 0), half_of(k, counter, 1), quotient(k, query, square),
                 quotient(k, key, square)};
  for (int64_t round = 0; round < PHILOX_ROUNDS; round++) {
    Val products[2], keys[2];
    for (int n = 0; n < 2; n++) {
      products[n] =
          times(k, LLVMBuildZExt(k->builder, words[2 * n], k->i64, ""), philox_multipliers[n]);
      keys[n] = plus(k, half_of(k, seed, n), round * philox_key_steps[n]);
    }
    for (int n = 0; n < 2; n++) {
      words[2 * n] = mix(k, half_of(k, products[1 - n], 1), words[2 * n + 1], keys[n]);
      words[2 * n + 1] = half_of(k, products[1 - n], 0);
    }
  }
  return arena_copy(k->arena, words, PHILOX_WORDS, sizeof *words);
}

static Val by_bit(Kernel *k, Val query, int bit, Val if_clear, Val if_set) {
  return choose(k, equal(k, both(k, query, int32(k, bit)), int32(k, 0)), if_clear, if_set);
}

Val dropout_keeps(Kernel *k, const Problem *problem, const Val *words, Val query) {
  Val word = by_bit(k, query, 16, by_bit(k, query, 4, words[0], words[1]),
                    by_bit(k, query, 4, words[2], words[3]));
  Val place = times(k, both(k, query, int32(k, 3)), 8);
  Val byte = both(k, LLVMBuildLShr(k->builder, word, place, ""), int32(k, 255));
  Val most = minimum(k, maximum(k, mul(k, kept_share(k, problem), float32(k, 255)), float32(k, 0)),
                     float32(k, 255));
  return negation(k, less(k, LLVMBuildFPToSI(k->builder, most, k->i32, ""), byte));
}

// The ballots for the queries of a square, chosen among by the bits of each row's query.
typedef struct Ballots {
  const Problem *problem;
  const Indices *rows;
  int count;
  const Val *words; // the lane's draw
} Ballots;

// Sets each row's ballot, of those for the bytes of a draw from `first` to `first + length`.
static void choose_ballot(Kernel *k, const Ballots *ballots, int first, int length, Val *chosen) {
  if (length == 1) {
    Val query = int32(k, first % 8 + first / 8 * 16);
    Val lanes = lanes_where(k, dropout_keeps(k, ballots->problem, ballots->words, query));
    for (int r = 0; r < ballots->count; r++)
      chosen[r] = k->target->wave_size > DROPOUT_SQUARE
                      ? by_bit(k, ballots->rows[r].of[SCORE_QUERY], 8, half_of(k, lanes, 0),
                               half_of(k, lanes, 1))
                      : lanes;
    return;
  }
  Val upper[MAX_LANE_ROWS] = {0};
  int half = length / 2;
  choose_ballot(k, ballots, first, half, chosen);
  choose_ballot(k, ballots, first + half, half, upper);
  for (int r = 0; r < ballots->count; r++)
    chosen[r] =
        by_bit(k, ballots->rows[r].of[SCORE_QUERY], half == 8 ? 16 : half, chosen[r], upper[r]);
}

// For each of `count` rows whose queries lie in one square, a bit for each of the 32 keys from
// `first_key` on. Each lane draws for one key and 16 queries, so a wave of 32 draws twice.
static void kept_keys(Kernel *k, const Problem *problem, const Indices *rows, int count,
                      Val first_key, Val *bits) {
  Val square = both(k, from_first_lane(k, rows->of[SCORE_QUERY]), int32(k, -DROPOUT_SQUARE));
  Val key = add(k, first_key, both(k, k->lane, int32(k, DROPOUT_SQUARE - 1)));
  for (int half = 0; half < 2; half += k->target->wave_size / DROPOUT_SQUARE) {
    Val drawn = times(k, plus(k, quotient(k, k->lane, int32(k, DROPOUT_SQUARE)), half), 8);
    Ballots ballots = {problem, rows, count,
                       dropout_draw(k, problem, rows, either(k, square, drawn), key)};
    Val chosen[MAX_LANE_ROWS] = {0};
    choose_ballot(k, &ballots, 0, 4 * PHILOX_WORDS, chosen);
    for (int r = 0; r < count; r++)
      bits[r] = half ? by_bit(k, rows[r].of[SCORE_QUERY], 8, bits[r], chosen[r]) : chosen[r];
  }
}

static void share_draws(const Tiling *t, const Problem *problem, const Indices *rows, Val first_key,
                        int count, Val **keeps) {
  Kernel *k = t->k;
  const Fragments *f = &t->fragments;
  int together = f->wave_rows <= DROPOUT_SQUARE ? f->rows : DROPOUT_SQUARE / f->matrix->size;
  Val start = fragment_start(t), bits[MAX_LANE_ROWS] = {0};
  for (int n = 0; n < count / f->groups; n++) {
    int position = result_position(f, n);
    for (int r = 0; position % DROPOUT_SQUARE == 0 && r < f->rows; r += together)
      kept_keys(k, problem, rows + r, together, plus(k, first_key, position), bits + r);
    for (int r = 0; r < f->rows; r++) {
      Val own = LLVMBuildLShr(k->builder, bits[r], start, "");
      keeps[r][n] = resize(k, shift_down(k, own, position % DROPOUT_SQUARE), k->i1);
    }
  }
}

void dropout_fragments(const Tiling *t, const Problem *problem, const Indices *rows, Val first_key,
                       int count, bool shares_draws, Val **keeps) {
  Kernel *k = t->k;
  const Fragments *f = &t->fragments;
  for (int r = 0; r < f->rows; r++) {
    keeps[r] = NEW(k->arena, Val, count / f->groups);
    Val query = rows[r].of[SCORE_QUERY];
    for (int n = 0; !shares_draws && n < count / f->groups; n++) {
      Val key = plus(k, add(k, first_key, fragment_start(t)), result_position(f, n));
      keeps[r][n] =
          dropout_keeps(k, problem, dropout_draw(k, problem, &rows[r], query, key), query);
    }
  }
  if (shares_draws)
    share_draws(t, problem, rows, first_key, count, keeps);
}
