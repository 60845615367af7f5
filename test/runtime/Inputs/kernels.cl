// Small kernels that let the runtime be tested apart from the compiler.
#define COLUMN __builtin_amdgcn_workitem_id_x()
#define ROW __builtin_amdgcn_workgroup_id_x()

kernel void copy_rows(global const int *from, global int *to, int columns, long stride) {
  if (COLUMN < columns)
    to[ROW * columns + COLUMN] = from[ROW * stride + COLUMN];
}

kernel void copy_bytes(global const char *from, global char *to) {
  to[ROW] = from[ROW];
}

kernel void store_long(global long *to, int index, long value) {
  to[index] = value;
}

kernel void store_scalars(global int *to, char a, int b, short c, float d, long e) {
  to[0] = a, to[1] = b, to[2] = c, to[3] = as_int(d), to[4] = e, to[5] = e >> 32;
}
