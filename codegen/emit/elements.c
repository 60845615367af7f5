// Work on each of a lane's elements, which becomes a loop when it is too long to unroll.
#include "codegen/emit/emit.h"

// LLVM's scheduler takes time that is quadratic in the length of a block.
enum { MOST_UNROLLED_INSTRUCTIONS = 2048 };

ElementLoop begin_elements(Kernel *k, int count, int64_t cost) {
  ElementLoop loop = {.count = count, .unrolled = count, .round = int32(k, 0)};
  while (loop.unrolled % 2 == 0 && loop.unrolled * cost > MOST_UNROLLED_INSTRUCTIONS)
    loop.unrolled /= 2;
  if (loop.unrolled == count)
    return loop;
  loop.slot = variable(k, loop.round);
  loop.body = begin_repeat(k);
  loop.round = get(k, loop.slot);
  return loop;
}

Val element_get(Kernel *k, const ElementLoop *loop, const Val *elements, int n) {
  return pick(k, elements + n, loop->count / loop->unrolled, loop->unrolled, loop->round);
}

void element_put(Kernel *k, const ElementLoop *loop, Val *elements, int n, Val value) {
  elements[n] = value;
  for (int round = 0; loop->body && round * loop->unrolled < loop->count; round++) {
    Val slot = unset_variable(k, LLVMTypeOf(value));
    Val element = choose(k, equal(k, loop->round, int32(k, round)), value, get(k, slot));
    set(k, slot, element);
    elements[round * loop->unrolled + n] = element;
  }
}

void end_elements(Kernel *k, const ElementLoop *loop) {
  if (!loop->body)
    return;
  Val next = plus(k, loop->round, 1);
  set(k, loop->slot, next);
  forbid_unrolling(k,
                   repeat_if(k, loop->body, less(k, next, int32(k, loop->count / loop->unrolled))));
}

void limit_block(Kernel *k, int *counted, int cost) {
  *counted += cost;
  if (*counted <= MOST_UNROLLED_INSTRUCTIONS)
    return;
  *counted = cost;
  // LLVM would join the two blocks again, but for a branch that it cannot see is never taken.
  Branch never = begin_rare_if(k, less(k, k->workgroup, int32(k, 0)));
  keep_order(k);
  end_if(k, never);
}
