// --verify-diagnostics: comments such as "// expected-error @+1 {{part of the message}}".
#ifndef ATTN_OPT_EXPECTATIONS_H
#define ATTN_OPT_EXPECTATIONS_H

#include <attn/ir.h>

typedef struct Expectations Expectations;

// `name` must outlive the result.
Expectations *expectations_read(const char *name, const char *text, size_t size);
// Prints a diagnostic that nothing expects as an error.
void expectations_match(Expectations *all, const AttnDiagnostic *diagnostic);
// Prints what was expected in vain, releases everything, and says whether all was as expected.
bool expectations_finish(Expectations *all);

#endif
