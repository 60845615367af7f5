// Runs the harness without libFuzzer: on each file, on each of its parts between `// -----` lines,
// and on each part cut short at a spread of places.
#include "harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CUTS = 50 };

static void replay_part(const char *text, size_t size) {
  for (size_t cut = 0; cut <= CUTS; cut++)
    LLVMFuzzerTestOneInput((const uint8_t *)text, size * cut / CUTS);
}

int main(int argc, char **argv) {
  for (int k = 1; k < argc; k++) {
    FILE *file = fopen(argv[k], "rb");
    char *text = NULL;
    size_t capacity = 0;
    if (!file || getdelim(&text, &capacity, '\0', file) < 0) {
      perror(argv[k]);
      exit(1);
    }
    const char *part = text;
    for (const char *end; (end = strstr(part, "\n// -----")); part = end + 1)
      replay_part(part, (size_t)(end - part));
    replay_part(part, strlen(part));
    free(text);
    (void)fclose(file);
  }
  printf("replayed %d files\n", argc - 1);
  return 0;
}
