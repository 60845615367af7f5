#include "codegen/kernels/forward/maxima.h"

Val is_outgrown(const Weights *weights, Val *const *logits) {
  const Tiling *t = tiling_of(weights);
  Val outgrown = LLVMConstNull(t->k->i1);
  for (int r = 0; r < t->fragments.rows; r++)
    outgrown = either(t->k, softmax_is_outgrown(&weights->softmax, r, logits[r], weights->per_lane),
                      outgrown);
  return outgrown;
}

void raise_maxima(const Weights *weights) {
  const Tiling *t = tiling_of(weights);
  Kernel *k = t->k;
  const Softmax *softmax = &weights->softmax;
  Val *logits[MAX_LANE_ROWS] = {0};
  get_logits(weights, logits);
  Branch grows = begin_if(k, in_any_lane(k, is_outgrown(weights, logits)));
  Val must_rise = LLVMConstNull(k->i1);
  for (int r = 0; r < t->fragments.rows; r++)
    must_rise = either(k, must_rise, softmax_must_rise(softmax, r));
  Branch rises = begin_if(k, in_any_lane(k, must_rise));
  for (int r = 0; r < t->fragments.rows; r++) {
    Val decay = softmax_raise_max(softmax, r);
    if (weights->owes_decay)
      set(k, weights->rows[r].decay, decay);
    else
      scale_accumulators(t, softmax->output, softmax->width, r, decay);
  }
  if (weights->owes_decay)
    set(k, weights->owes_decay, LLVMConstAllOnes(k->i1));
  end_if(k, rises);
  for (int r = 0; r < t->fragments.rows; r++)
    softmax_follow_max(softmax, r, weights->rows[r].logits, weights->per_lane);
  end_if(k, grows);
}

void weights_pay_decay(const Weights *weights) {
  const Tiling *t = tiling_of(weights);
  Kernel *k = t->k;
  const Softmax *softmax = &weights->softmax;
  if (weights->segments)
    segments_pay_join(weights->segments, softmax);
  Branch owed = begin_rare_if(k, get(k, weights->owes_decay));
  for (int r = 0; r < t->fragments.rows; r++)
    scale_accumulators(t, softmax->output, softmax->width, r, get(k, weights->rows[r].decay));
  end_if(k, owed);
}
