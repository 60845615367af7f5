#include "ir/expr/expr.h"
#include "test/api/Inputs/harness.h"

enum { QUERY = 0, QUERIES = 48, KEYS = 40, CASES = 20000, DRAWS = 24 };
enum { SHORT, INT, OTHER_INT, LONG, INPUTS };

// A run-time integer.
struct Value {
  int bits;
  int64_t number;
};

typedef struct Bounds {
  ExprPool *pool;
  uint64_t state;
  Value inputs[INPUTS];
  const Expr *loads[INPUTS], *query;
} Bounds;

static int64_t draw(Bounds *b, int64_t count) {
  b->state = b->state * 6364136223846793005U + 1442695040888963407U;
  return (int64_t)(b->state >> 33) % count;
}

static const Expr *number(const Bounds *b, int64_t value) {
  return expr_constant(b->pool, value);
}

// Near 0, or near an end of the type, where the queries make a sum overflow.
static int64_t draw_number(Bounds *b, int bits) {
  int64_t top = INT64_MAX >> (64 - bits), near = draw(b, QUERIES);
  const int64_t choices[] = {near - 8, near - 24, top - near, -top - 1 + near};
  return choices[draw(b, 4)];
}

static const Expr *draw_fixed(Bounds *b) {
  return draw(b, 2) ? b->loads[draw(b, INPUTS)] : number(b, draw_number(b, draw(b, 4) ? 7 : 32));
}

static const Expr *draw_bound(Bounds *b, int depth) {
  ExprPool *pool = b->pool;
  if (depth == 0)
    return expr_add(pool, b->query, draw_fixed(b));
  const Expr *x = draw_bound(b, depth - 1);
  const Expr *y = draw(b, 3) ? draw_fixed(b) : draw_bound(b, (int)draw(b, depth));
  switch (draw(b, 16)) {
  case 0: return expr_sub(pool, y, x);
  case 1: return expr_scale(pool, x, 2);
  case 2: return expr_div(pool, x, draw(b, 2) ? y : number(b, 3));
  case 3: return draw(b, 2) ? expr_mod(pool, x, y) : expr_mul(pool, x, y);
  case 4: return expr_select(pool, draw(b, 4) ? draw_fixed(b) : x, x, y);
  case 5: return expr_wrap(pool, x, 8);
  case 6:
  case 7:
  case 8: return expr_wrap(pool, x, 32);
  case 9:
  case 10:
  case 11: return expr_add(pool, x, y);
  case 12:
  case 13: return expr_min(pool, x, y);
  default: return expr_max(pool, x, y);
  }
}

static int64_t load(void *data, const Value *input, const int64_t *indices) {
  (void)data, (void)indices;
  return input->number;
}

static int64_t value_at(const Expr *e, int64_t query) {
  return expr_evaluate(e, &(ExprInputs){.indices = &query, .load = load});
}

static bool falls(const Expr *e) {
  for (int query = 1; query < QUERIES; query++)
    if (value_at(e, query) < value_at(e, query - 1))
      return true;
  return false;
}

static uint64_t keys_below(int64_t bound) {
  return (UINT64_C(1) << clamp_i64(bound, 0, KEYS)) - 1;
}

static bool has_gap(const Expr *begin, const Expr *end) {
  uint64_t rows[QUERIES];
  for (int query = 0; query < QUERIES; query++)
    rows[query] = keys_below(value_at(end, query)) & ~keys_below(value_at(begin, query));
  for (int first = 0; first < QUERIES; first++) {
    uint64_t seen = 0;
    for (int query = first; query < QUERIES; query++) {
      seen |= rows[query];
      if ((seen + (seen & -seen)) & seen) // The carry leaves all but the lowest stretch of ones.
        return true;
    }
  }
  return false;
}

// Clamps the bounds as an attention does.
static bool proves_no_gap(const Bounds *b, const Expr *begin, const Expr *end, const Expr *count) {
  ExprPool *pool = b->pool;
  begin = expr_min(pool, expr_max(pool, begin, number(b, 0)), count);
  end = expr_max(pool, expr_min(pool, end, count), number(b, 0));
  return expr_ranges_leave_no_gap(pool, begin, end, count, QUERY);
}

static void check_random_bounds(Bounds *b) {
  int rising = 0, gapless = 0, gapless_and_falling = 0;
  for (int n = 0; n < CASES; n++) {
    const Expr *begin = draw_bound(b, (int)draw(b, 4));
    const Expr *end = draw(b, 3) ? draw_bound(b, (int)draw(b, 4)) : expr_offset(b->pool, begin, 3);
    bool never_falls = expr_never_falls(begin, QUERY);
    bool has_none = proves_no_gap(b, begin, end, number(b, KEYS)), has_fallen = false;
    for (int k = 0; k < DRAWS && (never_falls || has_none); k++) {
      for (Value *input = b->inputs; input < b->inputs + INPUTS; input++)
        input->number = draw_number(b, input->bits);
      has_fallen |= falls(begin);
      EXPECT(!never_falls || !has_fallen);
      EXPECT(!has_none || !has_gap(begin, end));
    }
    rising += never_falls;
    gapless += has_none;
    gapless_and_falling += has_none && has_fallen;
  }
  EXPECT(rising > CASES / 4 && gapless > CASES / 4 && gapless_and_falling > CASES / 50);
}

static void check_usual_masks(Bounds *b, const Expr *count) {
  ExprPool *pool = b->pool;
  const Expr *i = b->query, *n = b->loads[INT], *far = number(b, INT64_C(1) << 60);
  const Expr *wide = expr_add(pool, i, n), *narrow = expr_wrap(pool, wide, 32);
  const Expr *held =
      expr_clamp(pool, expr_add(pool, i, b->loads[LONG]), expr_scale(pool, far, -1), far);
  const Expr *windows[] = {i, wide, narrow, held, expr_select(pool, b->loads[SHORT], wide, i)};
  for (size_t k = 0; k < COUNT_OF(windows); k++) {
    const Expr *begin = expr_offset(pool, windows[k], -7), *end = expr_offset(pool, windows[k], 1);
    EXPECT(proves_no_gap(b, begin, end, count));
    EXPECT(proves_no_gap(b, begin, expr_min(pool, end, n), count));
    EXPECT(proves_no_gap(b, expr_wrap(pool, expr_sub(pool, wide, b->loads[OTHER_INT]), 32), end,
                         count));
    EXPECT(expr_never_falls(begin, QUERY) == (windows[k] != narrow && windows[k] != held));
  }
  const Expr *prefix = expr_max(pool, expr_offset(pool, i, 1), n);
  EXPECT(proves_no_gap(b, expr_offset(pool, i, -7), prefix, count));
  const Expr *chunk = expr_scale(pool, expr_div(pool, i, number(b, 8)), 8);
  EXPECT(expr_never_falls(chunk, QUERY));
  EXPECT(expr_never_falls(expr_div(pool, wide, b->loads[SHORT]), QUERY));
}

static void check_gap(Bounds *b, const Expr *begin, const Expr *end) {
  EXPECT(has_gap(begin, end) && !proves_no_gap(b, begin, end, number(b, KEYS)));
}

static void check_near_misses(Bounds *b) {
  ExprPool *pool = b->pool;
  const Expr *i = b->query, *twice = expr_scale(pool, i, 2);
  check_gap(b, twice, expr_offset(pool, twice, 1));
  const Expr *sum = expr_add(pool, i, expr_min(pool, i, number(b, 30)));
  check_gap(b, sum, expr_offset(pool, sum, 1));

  // Empty ranges between others, and the same behind a wrap that brings the bend among the keys.
  const Expr *stops = expr_min(pool, i, number(b, 10));
  const Expr *starts_late = expr_max(pool, expr_offset(pool, i, -20), number(b, 5));
  const int64_t turn = INT64_C(1) << 32;
  const Expr *above = expr_min(pool, expr_offset(pool, i, turn), number(b, turn + 10));
  const Expr *below = expr_max(pool, expr_offset(pool, i, -turn - 20), number(b, 5 - turn));
  check_gap(b, stops, starts_late);
  check_gap(b, expr_wrap(pool, above, 32), starts_late);
  check_gap(b, stops, expr_wrap(pool, below, 32));

  b->inputs[INT].number = INT32_MAX - 10;
  const Expr *narrow = expr_wrap(pool, expr_add(pool, i, b->loads[INT]), 32);
  const Expr *clipped = expr_clamp(pool, narrow, number(b, 0), number(b, 20));
  check_gap(b, clipped, expr_offset(pool, clipped, 4));
  // One overflow sets off another, which takes the end back to the top.
  check_gap(b, i, expr_wrap(pool, expr_offset(pool, expr_min(pool, narrow, number(b, 5)), -1), 32));
  // Offsets that bring both sides of the overflow back among the keys.
  check_gap(b, expr_offset(pool, narrow, INT32_MIN + 40),
            expr_offset(pool, narrow, INT32_MAX - 30));
}

static bool run(Arena *arena, void *data) {
  (void)data;
  Bounds b = {
      .pool = expr_pool_create(arena), .state = 1, .inputs = {{8, 0}, {32, 0}, {32, 0}, {64, 0}}};
  for (int k = 0; k < INPUTS; k++) {
    int64_t top = INT64_MAX >> (64 - b.inputs[k].bits);
    b.loads[k] = expr_element(b.pool, &b.inputs[k], k, -top - 1, top, NULL, 0);
  }
  b.query = expr_index(b.pool, QUERY, number(&b, QUERIES));
  check_usual_masks(&b, number(&b, KEYS));
  check_usual_masks(&b, expr_size(b.pool, 0, INT32_MAX, 1));
  check_near_misses(&b);
  check_random_bounds(&b);
  return true;
}

int main(void) {
  Context *context = printing_context();
  EXPECT(context_guard(context, run, NULL));
  attn_context_destroy(context);
  return EXIT_SUCCESS;
}
