// Unique's results from the sorted rows. Equal rows form a group, whose first is the one that occurs first.

// The number of `group` in the results.
DEVICE u32 numbered(const Buffers& buffers, u32 group) {
    return SORTED ? group : buffers.numbers[buffers.sorted[buffers.starts[group]].position];
}

DEVICE void write_results(const Buffers& buffers, Count index) {
    const u32 groups = buffers.groups[ROWS - 1] + 1;
    buffers.out1[buffers.sorted[index].position] = numbered(buffers, buffers.groups[index]);
    if (index < groups) {
        const u32 start = buffers.starts[index], end = index + 1 < groups ? buffers.starts[index + 1] : ROWS;
        buffers.out[numbered(buffers, index)] = buffers.sorted[start].position;
        buffers.out2[numbered(buffers, index)] = end - start;
    } else {
        buffers.out[index] = buffers.out2[index] = 0;
    }
    if (index == 0) *buffers.out3 = groups;
}
