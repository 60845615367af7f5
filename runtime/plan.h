// What the code generator and the runtime agree on. docs/plan.md describes the plan itself.
#ifndef ATTN_RUNTIME_PLAN_H
#define ATTN_RUNTIME_PLAN_H

// Raised only when an older runtime would launch a plan wrongly. Unknown fields are ignored.
#define ATTN_PLAN_VERSION 1

// The ELF section that holds the plan as JSON, with no final NUL.
#define ATTN_PLAN_SECTION ".attn.plan"

#endif
