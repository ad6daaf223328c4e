// A chunk is ITEMS packs for each thread of a workgroup, with neighbouring threads on neighbouring packs.
const uint CHUNK = THREADS * ITEMS;

// All loads come before the first store, so that they are in flight together. A thread past the end reads the last
// pack again, which spares the loads a branch.
void process_chunk(uint chunk) {
  const uint first = chunk * CHUNK + gl_LocalInvocationID.x;
  Place places[ITEMS];
  Pack left[ITEMS];
  Pack right[ITEMS];
  [[unroll]] for (uint item = 0; item < ITEMS; ++item) {
    const Place place = locate(min(first + item * THREADS, total_steps - 1), uvec2(WIDTH, 1));
    left[item] = load_pack(a, ACCESS_A, place.offsets[1], axes[0].stride_a, place.room.x);
    right[item] = load_pack(b, ACCESS_B, place.offsets[2], axes[0].stride_b, place.room.x);
    places[item] = place;
  }
  [[unroll]] for (uint item = 0; item < ITEMS; ++item) {
    if (first + item * THREADS < total_steps) {
      apply_and_store(left[item], right[item], places[item].offsets[0], places[item].room.x);
    }
  }
}
