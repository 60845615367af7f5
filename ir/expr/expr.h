// Symbolic integers, for sizes, index maps, mask bounds and launch formulas alike.
//
// Arithmetic wraps at 64 bits, and a narrower type's wrapping is spelled out with expr_wrap().
// Constructors simplify and intern, so equal expressions are the same pointer.
#ifndef ATTN_IR_EXPR_EXPR_H
#define ATTN_IR_EXPR_EXPR_H

#include "ir/support/support.h"

typedef struct Expr Expr;
typedef struct Value Value; // a tensor of the graph, which expressions name but never look into

typedef enum ExprKind {
  EXPR_CONSTANT, // number
  EXPR_SIZE,     // run-time size `number` of the function
  EXPR_INDEX,    // index variable `number`, from 0 up to but not including operands[0]
  EXPR_LOAD,     // tensor[operands...], each index clamped into its axis; `number` is its id
  EXPR_SUM,      // number + the sum of factors[k] * operands[k]; no operand is a sum or a constant
  EXPR_PRODUCT,  // of two operands, neither a sum nor a constant
  EXPR_DIV,      // rounds down; a divisor below 1 counts as 1
  EXPR_MOD,      // the remainder of that division, so never negative
  EXPR_MIN,
  EXPR_MAX,
  EXPR_WRAP,   // the low `number` bits of operands[0], as a signed integer
  EXPR_SELECT, // operands[0] >= 0 ? operands[1] : operands[2]
} ExprKind;

enum {
  MAX_RANK = 8, // of a tensor, and so the most indices of a load
  EXPR_MAX_INDICES = 32,
  // Walks are plain recursion, so whoever builds from a user's graph stops at this weight.
  EXPR_MAX_WEIGHT = 512,
};

struct Expr {
  ExprKind kind;
  int operand_count;
  const Expr *const *operands;
  const int64_t *factors;
  int64_t number;
  Value *tensor;
  int64_t min, max;    // every value lies in this range
  int64_t multiple_of; // and is a multiple of this; 0 for the constant 0
  uint32_t indices;    // a bit for each index variable that it reads
  uint32_t weight;     // nodes when written out as a tree
  bool has_load, has_size;
  bool may_overflow; // this sum or product might pass 64 bits
};

typedef struct ExprPool ExprPool;

ExprPool *expr_pool_create(Arena *arena);

const Expr *expr_constant(ExprPool *pool, int64_t number);
// A size lies in [0, max].
const Expr *expr_size(ExprPool *pool, int number, int64_t max, int64_t multiple_of);
// An index whose extent is 1 is the constant 0.
const Expr *expr_index(ExprPool *pool, int number, const Expr *extent);
// An element, from min to max, of the tensor with this id. The IR calls it through expr_load().
const Expr *expr_element(ExprPool *pool, Value *tensor, int64_t id, int64_t min, int64_t max,
                         const Expr *const *indices, int rank);
const Expr *expr_add(ExprPool *pool, const Expr *a, const Expr *b);
const Expr *expr_sub(ExprPool *pool, const Expr *a, const Expr *b);
const Expr *expr_mul(ExprPool *pool, const Expr *a, const Expr *b);
const Expr *expr_offset(ExprPool *pool, const Expr *a, int64_t number);
const Expr *expr_scale(ExprPool *pool, const Expr *a, int64_t factor);
const Expr *expr_div(ExprPool *pool, const Expr *a, const Expr *b);
const Expr *expr_ceil_div(ExprPool *pool, const Expr *a, const Expr *b);
const Expr *expr_mod(ExprPool *pool, const Expr *a, const Expr *b);
const Expr *expr_min(ExprPool *pool, const Expr *a, const Expr *b);
const Expr *expr_max(ExprPool *pool, const Expr *a, const Expr *b);
// max(min(a, high), low): low wins when the two cross.
const Expr *expr_clamp(ExprPool *pool, const Expr *a, const Expr *low, const Expr *high);
const Expr *expr_wrap(ExprPool *pool, const Expr *a, int bits);
const Expr *expr_select(ExprPool *pool, const Expr *test, const Expr *not_negative,
                        const Expr *negative);

static inline bool expr_is_constant(const Expr *e) {
  return e->kind == EXPR_CONSTANT;
}
static inline bool expr_equals(const Expr *e, int64_t number) {
  return e->kind == EXPR_CONSTANT && e->number == number;
}
static inline bool expr_reads(const Expr *e, int index) {
  return (e->indices >> index) & 1;
}

// True when a <= b is proved for every value of the variables. False says nothing.
bool expr_at_most(ExprPool *pool, const Expr *a, const Expr *b);
// Writes e as slope * index + rest, where neither reads that index, if it has that form.
bool expr_linear_in(ExprPool *pool, const Expr *e, int index, const Expr **slope,
                    const Expr **rest);

// Two proofs about what happens as one index variable counts up and all else stays. False says
// nothing.
//
// Whether e is at least what it was at the value before.
bool expr_never_falls(const Expr *e, int index);
// Whether the ranges [begin, end) of any run of up to EXPR_LONGEST_RUN values, each cut to
// [0, count), together make one range without a gap. The count does not read the index,
// and above 2^30 is taken as 2^30.
enum { EXPR_LONGEST_RUN = 1 << 20 };
bool expr_ranges_leave_no_gap(ExprPool *pool, const Expr *begin, const Expr *end, const Expr *count,
                              int index);

// Rebuilds e bottom-up. replace() sees each size and index as it was, and each load with its
// indices rewritten, and returns what stands in its place, or NULL to keep it.
typedef const Expr *ExprReplace(void *data, const Expr *leaf);
const Expr *expr_rewrite(ExprPool *pool, const Expr *e, ExprReplace *replace, void *data);
// Puts values[n] for index variable n, all at once. NULL, or n >= count, keeps the variable.
const Expr *expr_substitute(ExprPool *pool, const Expr *e, const Expr *const *values, int count);
// Calls visit() on every node, operands first.
void expr_visit(const Expr *e, void (*visit)(void *data, const Expr *node), void *data);

typedef struct ExprInputs {
  const int64_t *sizes, *indices;
  int64_t (*load)(void *data, const Value *tensor, const int64_t *indices); // clamps them
  void *data;
} ExprInputs;

int64_t expr_evaluate(const Expr *e, const ExprInputs *inputs);

// Infix with C's precedence: + - * / %, min(a, b), max(a, b), wrap32(a), select(test, a, b) and
// NAME[a, b]. name() writes a size, an index variable, or the name of a load's tensor.
typedef void ExprName(void *data, Text *text, const Expr *leaf);
void expr_print(Text *text, const Expr *e, ExprName *name, void *data);

#endif
