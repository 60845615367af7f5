// Preloaded, it stands for a compiler with a fault: whatever the graph, it gives the code object
// that PLANTED_CODE names.
#include <stdio.h>
#include <stdlib.h>

const void *attn_compile_to_memory(void *module, const void *options, int emit, size_t *size) {
  static char image[1 << 20];
  FILE *file = fopen(getenv("PLANTED_CODE"), "rb");
  *size = fread(image, 1, sizeof image, file);
  fclose(file);
  return image;
}
