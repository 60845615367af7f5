#define GLOBAL __attribute__((address_space(1)))
#define CONSTANT __attribute__((address_space(4)))

// The loader must relocate these pointers.
static const CONSTANT int ten = 10, twenty = 20;
const CONSTANT int *const CONSTANT choices[] = {&ten, &twenty};

// Stores what a kernel is given when it starts.
__attribute__((amdgpu_kernel)) void start(GLOBAL int *out, int first) {
  const CONSTANT int *hidden = (const CONSTANT int *)__builtin_amdgcn_implicitarg_ptr();
  const CONSTANT int *packet = (const CONSTANT int *)__builtin_amdgcn_dispatch_ptr();
  int group = __builtin_amdgcn_workgroup_id_x() +
              hidden[0] * (__builtin_amdgcn_workgroup_id_y() +
                           hidden[1] * __builtin_amdgcn_workgroup_id_z());
  int item = __builtin_amdgcn_workitem_id_x() +
             __builtin_amdgcn_workgroup_size_x() *
                 (__builtin_amdgcn_workitem_id_y() +
                  __builtin_amdgcn_workgroup_size_y() * __builtin_amdgcn_workitem_id_z());
  int index = group * 105 + item;
  out[3 * index] = first + index;
  out[3 * index + 1] = *choices[index % 2];
  out[3 * index + 2] = packet[3];
}

__attribute__((amdgpu_kernel)) void mark(GLOBAL int *out, long stride) {
  out[__builtin_amdgcn_workgroup_id_x() * stride] = __builtin_amdgcn_workgroup_id_x() + 1;
}
