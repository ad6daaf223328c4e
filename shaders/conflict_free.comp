#version 460
// Tiles with wide accesses on both sides. Only transposed inputs pass through shared memory, whose rows are padded so
// that 32 neighbouring threads meet 32 different banks, writing and reading. Other inputs wait in registers.
#include "elementwise.glsl"

const uint BANK_ROW = BYTES == 8 ? 16 : 32;  // Elements that cover every bank once.
const uint READS = ITEMS * PACK_LANES / CROSS_WIDTH;
const uint WRITES = ITEMS * PACK_LANES / WIDTH;

shared T tile_a[ACCESS_A == TRANSPOSED ? TILE_X * TILE_PITCH : 1];
shared T tile_b[ACCESS_B == TRANSPOSED ? TILE_X * TILE_PITCH : 1];

// Neighbouring threads cover one bank row along the tile, then the same stretch of the next line. The result is
// (along, across).
uvec2 cell_of(uint item, uint width, uint along, uint across) {
  const uint slot = item * THREADS + gl_LocalInvocationID.x;
  const uint packs = min(BANK_ROW, along) / width;
  return uvec2((slot / (packs * across) * packs + slot % packs) * width, slot / packs % across);
}

uvec2 read_cell(uint item) { return cell_of(item, CROSS_WIDTH, TILE_Y, TILE_X).yx; }
uvec2 write_cell(uint item) { return cell_of(item, WIDTH, TILE_X, TILE_Y); }
uint slot_of(uvec2 cell) { return cell.x * TILE_PITCH + cell.y; }

Pack load_across(Elements operand, uint offset) {
  return CROSS_WIDTH == 1 ? Pack(T(operand.at[offset])) : Pack(Packs(operand).at[offset / PACK_LANES]);
}

void main() {
  if (group_index() >= total_steps) return;
  const Place corner = locate(group_index(), uvec2(TILE_X, TILE_Y));

  // Packs are whole on both sides. One past the edge reads the edge again, which spares the loads a branch.
  Pack across_a[READS];
  Pack across_b[READS];
  [[unroll]] for (uint item = 0; item < READS; ++item) {
    const uvec3 offsets = offsets_in(corner, min(read_cell(item), corner.room - uvec2(1, CROSS_WIDTH)));
    if (ACCESS_A == TRANSPOSED) across_a[item] = load_across(a, offsets[1]);
    if (ACCESS_B == TRANSPOSED) across_b[item] = load_across(b, offsets[2]);
  }
  Pack left[WRITES];
  Pack right[WRITES];
  [[unroll]] for (uint item = 0; item < WRITES; ++item) {
    const uvec3 offsets = offsets_in(corner, min(write_cell(item), corner.room - uvec2(WIDTH, 1)));
    left[item] = ACCESS_A == TRANSPOSED ? Pack(0) : load_pack(a, ACCESS_A, offsets[1], axes[0].stride_a, WIDTH);
    right[item] = ACCESS_B == TRANSPOSED ? Pack(0) : load_pack(b, ACCESS_B, offsets[2], axes[0].stride_b, WIDTH);
  }

  [[unroll]] for (uint item = 0; item < READS; ++item) {
    [[unroll]] for (uint lane = 0; lane < CROSS_WIDTH; ++lane) {
      if (ACCESS_A == TRANSPOSED) tile_a[slot_of(read_cell(item)) + lane] = across_a[item][lane];
      if (ACCESS_B == TRANSPOSED) tile_b[slot_of(read_cell(item)) + lane] = across_b[item][lane];
    }
  }
  if (ACCESS_A == TRANSPOSED || ACCESS_B == TRANSPOSED) barrier();

  [[unroll]] for (uint item = 0; item < WRITES; ++item) {
    const uvec2 cell = write_cell(item);
    [[unroll]] for (uint lane = 0; lane < WIDTH; ++lane) {
      if (ACCESS_A == TRANSPOSED) left[item][lane] = tile_a[slot_of(cell) + lane * TILE_PITCH];
      if (ACCESS_B == TRANSPOSED) right[item][lane] = tile_b[slot_of(cell) + lane * TILE_PITCH];
    }
    if (inside(corner, cell)) apply_and_store(left[item], right[item], offsets_in(corner, cell)[0], WIDTH);
  }
}
