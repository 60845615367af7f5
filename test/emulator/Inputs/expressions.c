// Arithmetic whose result C defines exactly. It is compiled for the host and for each target.
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long u64;
typedef _Float16 f16;
typedef float f32;
typedef double f64;
typedef i16 i16x2 __attribute__((ext_vector_type(2)));
typedef u16 u16x2 __attribute__((ext_vector_type(2)));
typedef u8 u8x4 __attribute__((ext_vector_type(4)));
typedef f16 f16x2 __attribute__((ext_vector_type(2)));
typedef f32 f32x2 __attribute__((ext_vector_type(2)));

#define AS(type, value) __builtin_bit_cast(type, value)
#define EACH(name) __builtin_elementwise_##name

typedef struct Case {
  u64 integers[3];
  f64 doubles[3];
  f32 floats[3];
  f16 halves[3];
} Case;

#ifdef __AMDGPU__
#define GLOBAL __attribute__((address_space(1)))
#define PRIVATE __attribute__((address_space(5)))
#define BF16_BITS(x) AS(u16, (__bf16)(x))
#else
#define GLOBAL
#define PRIVATE
#define BF16_BITS(x) ((AS(u32, x) + 0x7fff + (AS(u32, x) >> 16 & 1)) >> 16)
#endif

// A result's number is kept beside it, to name the line of one that is wrong.
#define INTEGER(expression) (*out++ = __LINE__, *out++ = (u64)(expression))
#define BITS(bits, expression) INTEGER((expression) != (expression) ? 1 : AS(bits, expression))

#define INTEGERS(type, twin)                                                                       \
  {                                                                                                \
    type a = (type)in->integers[0], b = (type)in->integers[1], c = (type)in->integers[2];          \
    u32 width = 8 * sizeof a, n = (u32)c % width;                                                  \
    type divisor = b == 0 || b == (type) - 1 ? 3 : b;                                              \
    INTEGER((type)(a + b)), INTEGER((type)(a - b)), INTEGER((type)(a * b + c));                    \
    INTEGER((type)(a + b + 1000)), INTEGER((type)(7 - c)), INTEGER((type)(a * 300));               \
    INTEGER(a / divisor), INTEGER(a % divisor), INTEGER(b / 7), INTEGER(c % 12);                   \
    INTEGER((type)((twin)a << n)), INTEGER(a >> n), INTEGER((type)(((twin)a << 3) + b));           \
    INTEGER((a & c) | (b & ~c)), INTEGER((type) ~(a ^ b)), INTEGER((a | ~b) ^ c);                  \
    INTEGER(a >> 3 & 15), INTEGER((twin)b >> n & 3), INTEGER(a < b ? c : a), INTEGER(a >= 100);    \
    INTEGER(a == b), INTEGER(a <= c && b != c), INTEGER(a + (b > c)), INTEGER(a >> n & 1 ? b : c); \
    INTEGER(EACH(min)(EACH(min)(a, b), c)), INTEGER(EACH(max)(EACH(min)(a, c), b));                \
    INTEGER(EACH(min)(EACH(max)(a, (type)5), (type)90)), INTEGER(EACH(add_sat)(a, b));             \
    INTEGER(EACH(sub_sat)(a, b)), INTEGER((type)(a < 0 ? -a : a)), INTEGER(a > b ? a - b : b - a); \
    INTEGER(EACH(popcount)(a)), INTEGER(EACH(bitreverse)(a));                                      \
    INTEGER(__builtin_clzg((twin)a, -1)), INTEGER(__builtin_ctzg((twin)b, -1));                    \
    BITS(u32, (f32)a), BITS(u64, (f64)b), BITS(u16, (f16)(i16)c);                                  \
  }

// Adding 0 hides the sign of a zero, which C leaves open for min and max.
#define FLOATS(type, bits, field)                                                                  \
  {                                                                                                \
    type x = in->field[0], y = in->field[1], z = in->field[2];                                     \
    BITS(bits, x + y), BITS(bits, x - EACH(abs)(z)), BITS(bits, -x * y), BITS(bits, x / y);        \
    BITS(bits, 1 / z), BITS(bits, x * 4), BITS(bits, EACH(fma)(x, y, -z));                         \
    BITS(bits, EACH(fma)(x, (type)1.7, z)), BITS(bits, EACH(fma)(x, y, (type)0.3));                \
    BITS(bits, EACH(sqrt)(x)), BITS(bits, EACH(floor)(x)), BITS(bits, EACH(ceil)(y));              \
    BITS(bits, EACH(trunc)(z)), BITS(bits, EACH(roundeven)(x)), BITS(bits, EACH(round)(y));        \
    BITS(bits, EACH(maxnum)(EACH(maxnum)(x, y), z) + 0), BITS(bits, EACH(minnum)(x, y) + 0);       \
    BITS(bits, EACH(maximum)(x, y)), BITS(bits, EACH(minimum)(EACH(minimum)(x, y), z));            \
    BITS(bits, EACH(copysign)(x, y)), BITS(bits, x < y ? z : -x);                                  \
    BITS(bits, x > 0 ? (x < 1 ? x : 1) : 0);                                                       \
    INTEGER(x <= y), INTEGER(!(x > z)), INTEGER(x != y), INTEGER(x < z || x > z);                  \
    INTEGER(__builtin_isunordered(y, z)), INTEGER(__builtin_isfpclass(x, 0x9c));                   \
    INTEGER(EACH(abs)(x) < 30000 ? (i16)x : 0), INTEGER((f64)EACH(abs)(y) < 2e9 ? (i32)y : 0);     \
    INTEGER(z >= 0 && (f64)z < 4e9 ? (u32)z : 0), INTEGER((f64)EACH(abs)(x) < 9e18 ? (i64)x : 0);  \
    BITS(u16, (f16)x), BITS(u32, (f32)y), BITS(u64, (f64)z);                                       \
  }

#define PAIR(bits, expression) BITS(bits, (expression)[0]), BITS(bits, (expression)[1])
#define FLOAT_PAIRS(type, bits, field)                                                             \
  {                                                                                                \
    type x = {in->field[0], in->field[1]}, y = {in->field[2], in->field[0]}, r;                    \
    r = x + y.yx, PAIR(bits, r), r = x * -y.xx, PAIR(bits, r), r = r * 2 + 1, PAIR(bits, r);       \
    r = EACH(fma)(x, y, -r.yx), PAIR(bits, r), r = EACH(maxnum)(x, r) + 0, PAIR(bits, r);          \
  }

#define INTEGER_PAIRS(type)                                                                        \
  {                                                                                                \
    type a = AS(type, (u32)in->integers[0]), b = AS(type, (u32)in->integers[1]);                   \
    INTEGER(AS(u32, a + b.yx)), INTEGER(AS(u32, a - 5)), INTEGER(AS(u32, a * b + a));              \
    INTEGER(AS(u32, a >> (b & 15))), INTEGER(AS(u32, a << 3)), INTEGER(AS(u32, EACH(max)(a, b)));  \
    INTEGER(AS(u32, EACH(add_sat)(a, b))), INTEGER(AS(u32, ((type){a.y, b.x})));                   \
  }

static const f32 constants[] = {2.5F, -7, 1e-3F, 40, 9, 0.125F, 3, 11};

__attribute__((always_inline)) static inline void evaluate(const GLOBAL Case *in, GLOBAL u64 *out) {
  INTEGERS(i8, u8)
  INTEGERS(u8, u8)
  INTEGERS(i16, u16)
  INTEGERS(u16, u16)
  INTEGERS(i32, u32)
  INTEGERS(u32, u32)
  INTEGERS(i64, u64)
  INTEGERS(u64, u64)
  FLOATS(f16, u16, halves)
  FLOATS(f32, u32, floats)
  FLOATS(f64, u64, doubles)
  FLOAT_PAIRS(f16x2, u16, halves)
  FLOAT_PAIRS(f32x2, u32, floats)
  INTEGER_PAIRS(i16x2)
  INTEGER_PAIRS(u16x2)

  u32 a = (u32)in->integers[0], b = (u32)in->integers[1];
  f32 x = in->floats[0], y = in->floats[1];
  f16 h = in->halves[0];
  INTEGER((u64)a * b + in->integers[2]), INTEGER((i64)(i32)a * (i32)b >> 32);
  INTEGER((a & 0xffffff) * (b >> 8) + a), INTEGER(((i32)a >> 8) * ((i32)b >> 9));
  INTEGER(__builtin_rotateright32(a, b)), INTEGER(__builtin_bswap32(a));
  INTEGER(AS(u32, AS(u8x4, a).wxzy + AS(u8x4, b))), BITS(u32, (f32)(a >> 16 & 255));
  INTEGER(x == x ? BF16_BITS(x) : 0), BITS(u32, __builtin_ldexpf(x, (i32)a % 200));
  BITS(u32, __builtin_fmaf(h, x, in->halves[1])), BITS(u16, (f16)__builtin_fmaf(h, y, x));
  BITS(u32, constants[a % 8]);
  u64 words[9];
  volatile PRIVATE u64 *stack = (PRIVATE u64 *)words;
  for (u32 i = 0; i < 9; i++)
    stack[i] = in->integers[0] * i;
  INTEGER(stack[b % 9]);
}

enum { ROW = 2048 };

#ifdef __AMDGPU__
__attribute__((amdgpu_kernel)) void in_lanes(const GLOBAL Case *restrict in,
                                             GLOBAL u64 *restrict out) {
  u32 i = __builtin_amdgcn_workitem_id_x();
  evaluate(in + i, out + ROW * i);
}

// Values that all lanes share are computed on the scalar unit.
__attribute__((amdgpu_kernel)) void in_workgroups(const GLOBAL Case *restrict in,
                                                  GLOBAL u64 *restrict out) {
  u32 i = __builtin_amdgcn_workgroup_id_x();
  evaluate(in + i, out + ROW * i);
}
#else
void on_host(const Case *in, u64 *out, u32 count) {
  for (u32 i = 0; i < count; i++)
    evaluate(in + i, out + ROW * i);
}
#endif
