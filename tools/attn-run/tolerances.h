// The error that rounding may make, as a share of a result's size. The tests and the benchmark read
// these lines too.
#ifndef ATTN_RUN_TOLERANCES_H
#define ATTN_RUN_TOLERANCES_H

#define TOLERANCE 4e-3
#define BF16_TOLERANCE 3e-2

// The share of the tolerance that errors may reach in the root mean square.
#define TYPICAL_SHARE 0.25
// How many times a simulated rounding error a real one may be.
#define NOISE_MARGIN 3.0
// A sample of the noise in a result of few elements may be small by chance.
#define NOISE_SAMPLES 5

#endif
