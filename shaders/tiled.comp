#version 460
// A workgroup reads a tile of each input into shared memory, along the axis on which that input is closest, and then
// works through the tile in the output's order.
#include "elementwise.glsl"

shared T tile_a[TILE_X * TILE_Y];
shared T tile_b[ACCESS_B == ABSENT ? 1 : TILE_X * TILE_Y];

uvec2 cell_of(uint item, bool transposed) {
  const uint slot = item * THREADS + gl_LocalInvocationID.x;
  return transposed ? uvec2(slot / TILE_Y, slot % TILE_Y) : uvec2(slot % TILE_X, slot / TILE_X);
}

uint slot_of(uvec2 cell) { return cell.y * TILE_X + cell.x; }

void main() {
  if (group_index() >= total_steps) return;
  const Place corner = locate(group_index(), uvec2(TILE_X, TILE_Y));
  [[unroll]] for (uint item = 0; item < ITEMS; ++item) {
    // A cell past the edge reads the edge again, which spares the loads a branch.
    const uvec2 of_a = cell_of(item, ACCESS_A == TRANSPOSED);
    tile_a[slot_of(of_a)] = load(a, ACCESS_A, offsets_in(corner, min(of_a, corner.room - 1))[1]);
    if (ACCESS_B == ABSENT) continue;
    const uvec2 of_b = cell_of(item, ACCESS_B == TRANSPOSED);
    tile_b[slot_of(of_b)] = load(b, ACCESS_B, offsets_in(corner, min(of_b, corner.room - 1))[2]);
  }
  barrier();
  [[unroll]] for (uint item = 0; item < ITEMS; ++item) {
    const uvec2 cell = cell_of(item, false);
    const T value = apply(tile_a[slot_of(cell)], ACCESS_B == ABSENT ? T(0) : tile_b[slot_of(cell)]);
    if (inside(corner, cell)) result.at[offsets_in(corner, cell)[0]] = STORED(value);
  }
}
