// The table of reductions.
#include "ir/ir.h"

const ReductionInfo reduction_info[] = {
    [REDUCE_SUM] = {"sum", OP_ADD},
    [REDUCE_PRODUCT] = {"product", OP_MUL},
    [REDUCE_MIN] = {"min", OP_MIN},
    [REDUCE_MAX] = {"max", OP_MAX},
    [REDUCE_LOGSUMEXP] = {"logsumexp", OP_MAX},
};

Scalar reduction_identity(Reduction reduction, Element element) {
  bool is_float = element_info[element].is_float;
  switch (reduction) {
  case REDUCE_NONE:
  case REDUCE_SUM: break;
  case REDUCE_PRODUCT: return is_float ? (Scalar){.f = 1} : (Scalar){.i = 1};
  case REDUCE_MIN: return is_float ? (Scalar){.f = INFINITY} : (Scalar){.i = element_max(element)};
  case REDUCE_MAX:
  case REDUCE_LOGSUMEXP:
    return is_float ? (Scalar){.f = -INFINITY} : (Scalar){.i = element_min(element)};
  }
  return (Scalar){0};
}

bool reduction_takes(Reduction reduction, Element element) {
  if (reduction == REDUCE_LOGSUMEXP)
    return element_info[element].is_float;
  return element != ELEMENT_I1 || (reduction != REDUCE_SUM && reduction != REDUCE_PRODUCT);
}
