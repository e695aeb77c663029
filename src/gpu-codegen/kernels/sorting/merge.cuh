// Merges each WAYS sorted runs of a line into one, of which it keeps the first MERGED items. A line has RUNS runs of
// KEPT items, the last perhaps with padding. An item's new place is the number of items that precede it in them all.

DEVICE void merge_item(const Buffers& buffers, Count index) {
    const Count run = index / KEPT, line = run / RUNS, group = run % RUNS / WAYS, ways = min((Count)WAYS, RUNS - group * WAYS);
    const Item* const runs = buffers.runs + ((i64)line * RUNS + group * WAYS) * KEPT;
    const Item own = buffers.runs[index];
    // The searches advance together, so that their loads overlap.
    int before[WAYS] = {};
    for (int step = FIRST_STEP; step > 0; step /= 2)
#pragma unroll
        for (int way = 0; way < WAYS; way++)
            if (way < ways && before[way] + step <= KEPT && precedes(buffers, runs[(i64)way * KEPT + before[way] + step - 1], own))
                before[way] += step;
    i64 place = 0;
#pragma unroll
    for (int way = 0; way < WAYS; way++) place += before[way];
    // Only a line's last run has padding, which stays at the end.
    if (own.position == PADDING) place = &buffers.runs[index] - runs;
    Item* const merged = buffers.merged + ((i64)line * ceil_div(RUNS, WAYS) + group) * MERGED;
    if (place < MERGED) merged[place] = own;
    // A last group of fewer runs is filled up, by as many threads as it has.
    for (i64 at = (i64)ways * KEPT + (&buffers.runs[index] - runs); at < MERGED; at += (i64)ways * KEPT)
        merged[at] = Item{~(Key)0, PADDING};
}
