// Reads and writes Adam's arrays as floats, one element or a pack of four at a time. Include it after common.glsl.
#extension GL_EXT_buffer_reference_uvec2 : require
#ifdef TYPE_u16
#extension GL_EXT_shader_16bit_storage : require
#endif

const uint F32 = 0, BF16 = 1, F16 = 2;

layout(buffer_reference, std430, buffer_reference_align = 4) buffer Floats { float at[]; };
layout(buffer_reference, std430, buffer_reference_align = 16) buffer Packs { vec4 at[]; };
layout(buffer_reference, std430, buffer_reference_align = 8) buffer ShortPacks { uvec2 at[]; };
#ifdef TYPE_u16
layout(buffer_reference, std430, buffer_reference_align = 2) buffer Shorts { uint16_t at[]; };
#endif

bool is_present(uvec2 array) { return array != uvec2(0); }
bool is_finite(float value) { return (floatBitsToUint(value) & 0x7F800000u) != 0x7F800000u; }

// fp16 is converted by hand, since a device may round it either way and may flush its denormals.
float widened(uint type, uint bits) {
  if (type == BF16) return uintBitsToFloat(bits << 16);
  const uint magnitude = bits & 0x7FFFu;
  const uint wide = magnitude < 0x400u ? floatBitsToUint(float(magnitude) / 16777216.0)
                                       : (magnitude << 13) + ((magnitude >= 0x7C00u ? 224u : 112u) << 23);
  return uintBitsToFloat(wide | (bits & 0x8000u) << 16);
}

// Adds 16 bits below the last place of a bf16, and cuts them off.
uint cut_to_bf16(float value, uint added) {
  const uint bits = floatBitsToUint(value);
  return (bits & 0x7FFFFFFFu) > 0x7F800000u ? 0x7FC0u : (bits + added) >> 16;
}

// To nearest, and ties to even.
uint narrowed(uint type, float value) {
  const uint bits = floatBitsToUint(value);
  if (type == BF16) return cut_to_bf16(value, 0x7FFFu + (bits >> 16 & 1u));
  const uint magnitude = bits & 0x7FFFFFFFu;
  uint narrow = min((magnitude - (112u << 23) + 0xFFFu + (magnitude >> 13 & 1u)) >> 13, 0x7C00u);
  if (magnitude < 113u << 23) narrow = uint(roundEven(abs(value) * 16777216.0));
  return (magnitude > 0x7F800000u ? 0x7E00u : narrow) | (bits >> 16 & 0x8000u);
}

float load_element(uint type, uvec2 array, uint index) {
#ifdef TYPE_u16
  if (type != F32) return widened(type, uint(Shorts(array).at[index]));
#endif
  return Floats(array).at[index];
}

vec4 load_pack(uint type, uvec2 array, uint pack) {
  if (type == F32) return Packs(array).at[pack];
  const uvec2 pairs = ShortPacks(array).at[pack];
  return vec4(widened(type, pairs.x & 0xFFFFu), widened(type, pairs.x >> 16), widened(type, pairs.y & 0xFFFFu),
              widened(type, pairs.y >> 16));
}

// `bits` has all 32 of an fp32, or else 16.
void store_element(uint type, uvec2 array, uint index, uint bits) {
  if (type == F32) Floats(array).at[index] = uintBitsToFloat(bits);
#ifdef TYPE_u16
  if (type != F32) Shorts(array).at[index] = uint16_t(bits);
#endif
}

void store_pack(uint type, uvec2 array, uint pack, uvec4 bits) {
  if (type == F32) {
    Packs(array).at[pack] = uintBitsToFloat(bits);
  } else {
    ShortPacks(array).at[pack] = bits.xz | bits.yw << 16;
  }
}
