// The element type that the build chose with -DTYPE_name. T and T4 are in registers; STORED and its vectors in memory.
#if defined(TYPE_f32)
#define FLOATING
#define BYTES 4
#define T float
#define T2 vec2
#define T4 vec4
#elif defined(TYPE_f64)
#define FLOATING
#define BYTES 8
#define T double
#define T2 dvec2
#define T4 dvec4
#elif defined(TYPE_i32)
#define SIGNED
#define BYTES 4
#define T int
#define T2 ivec2
#define T4 ivec4
#define UNSIGNED_T uint
#elif defined(TYPE_u32)
#define BYTES 4
#define T uint
#define T2 uvec2
#define T4 uvec4
#define UNSIGNED_T uint
#elif defined(TYPE_i64)
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#define SIGNED
#define BYTES 8
#define T int64_t
#define T2 i64vec2
#define T4 i64vec4
#define UNSIGNED_T uint64_t
#elif defined(TYPE_u64)
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#define BYTES 8
#define T uint64_t
#define T2 u64vec2
#define T4 u64vec4
#define UNSIGNED_T uint64_t
#elif defined(TYPE_u8)
#extension GL_EXT_shader_8bit_storage : require
#define BYTES 1
#define STORED uint8_t
#define STORED_PACK u8vec4
#elif defined(TYPE_u16)
#extension GL_EXT_shader_16bit_storage : require
#define BYTES 2
#define STORED uint16_t
#define STORED_PACK u16vec4
#endif

// A pack is what one wide access moves.
#if BYTES == 8
#define PACK_LANES 2
#define Pack T2
#else
#define PACK_LANES 4
#define Pack T4
#endif

#if BYTES < 4
#define T uint
#define T4 uvec4
#else
#define STORED T
#define STORED_PACK Pack
#endif

layout(buffer_reference, std430, buffer_reference_align = BYTES) buffer Elements { STORED at[]; };
layout(buffer_reference, std430, buffer_reference_align = BYTES * PACK_LANES) buffer Packs { STORED_PACK at[]; };
