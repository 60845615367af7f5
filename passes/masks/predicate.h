// The comparisons of a score region, solved for the key.
//
// Each becomes a truth table over a few atoms. An assignment gives atom k the truth of its bit k.
#ifndef ATTN_PASSES_MASKS_PREDICATE_H
#define ATTN_PASSES_MASKS_PREDICATE_H

#include "passes/integer.h"
#include "passes/rewrite.h"

enum { MAX_ATOMS = 10, MAX_CLIPS = 64 };

// left > right, or left >= right.
typedef struct Comparison {
  Value *left, *right;
  bool is_strict;
} Comparison;

// key >= threshold, or else threshold >= 0.
typedef struct Atom {
  bool reads_key;
  const Expr *threshold;
  Location location;
  // If there is a guard, the above holds only where it is not negative. Everywhere, the atom is
  // the comparison or its opposite.
  const Expr *guard;
  Comparison comparison;
  bool is_opposite;
} Atom;

typedef struct Truth {
  uint64_t bits[(1 << MAX_ATOMS) / 64];
} Truth;

Truth truth_of_bit(int bit);

static inline bool truth_at(const Truth *truth, unsigned assignment) {
  return truth->bits[assignment / 64] >> assignment % 64 & 1;
}

// A clipped sequence length. Thresholds read a made-up tensor in its place, so that simplifying
// them cannot dissolve it.
typedef struct Clip {
  SequenceLength length;
  Value *stand_in;
} Clip;

typedef struct Predicates {
  Pass *pass;
  ExprPool *pool;
  const Block *region;
  const Expr *indices[SCORE_INDEX_COUNT];
  // A value's slot is its position among the region's arguments and then its ops.
  ValueTable *slots;
  int slot_count;
  const Truth **truths; // by slot; NULL unless the value is a solved comparison
  Atom atoms[MAX_ATOMS];
  int atom_count, atom_limit;
  int flag_count; // the bits after the atoms' stand for flags that could not be solved
  Clip clips[MAX_CLIPS];
  int clip_count;
} Predicates;

static inline int slot_of(const Predicates *p, const Value *value) {
  return *VALUE_ENTRY(p->slots, int, value);
}

// Fills in the rest, given the pass and an empty or used table of slots.
void predicates_read(Predicates *p, Arena *arena, const Op *attention);
// The expression with the clipped lengths in place of their stand-ins.
const Expr *with_clips(const Predicates *p, const Expr *e);
// Whether this load, or stand-in, is a sequence length.
bool as_length(const Predicates *p, const Expr *e, SequenceLength *length);

// Solves a comparison of the integers x and y. Fails, and adds no atom, if it cannot.
bool solve_comparison(Predicates *p, Comparison comparison, const Expr *x, const Expr *y,
                      Location location, Truth *truth);

enum { MAX_MASK_LENGTHS = 2 };

// Adds the names and lengths of the bound key < threshold, or key >= threshold, to the mask, whose
// lengths are `lengths`. A remark says why something in it is no sequence length.
void name_bound(const Predicates *p, const Atom *atom, bool is_upper, Mask *mask,
                SequenceLength *lengths);

#endif
