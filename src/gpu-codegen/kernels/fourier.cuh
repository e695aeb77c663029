// The body of one stage of a Fourier transform, for the result `index`. It joins RADIX transforms of length SPAN.

const Index signal = index / WRITTEN, at = index % WRITTEN, joined = SPAN * RADIX;
const Index frequency = at % joined, first = at / joined * SPAN + at % SPAN;
Out real = 0, imaginary = 0;
// The angle is kept as a whole number of steps, so that it loses nothing as it grows.
for (Index term = 0, steps = 0; term < RADIX; term++, steps = (steps + frequency) % joined) {
    const Index source = first + term * (LENGTH / RADIX);
    Out a, b;
    if (IS_FIRST) {
        const bool is_conjugate = GIVES_REALS && source > LENGTH / 2;
        const Index sample = is_conjugate ? LENGTH - source : source;
        if (sample >= SAMPLES) continue;
        const In0* const x = buffers.x0 + signal * SIGNAL_STEP + sample * SAMPLE_STEP;
        a = x[0], b = TAKES_REALS ? (Out)0 : is_conjugate ? -x[PART_STEP] : x[PART_STEP];
    } else {
        const Out* const x = buffers.from + 2 * ((i64)signal * LENGTH + source);
        a = x[0], b = x[1];
    }
    // Whole quarter turns are taken out first, so that they give exact zeros and ones.
    const int quarters = (int)(4.f * steps / joined + 0.5f);
    const Out angle = (Out)(4 * (i64)steps - quarters * (i64)joined) / (Out)joined * (Out)1.5707963267948966;
    const Out along = cos(angle), across = sin(angle), sign = quarters & 2 ? -1 : 1;
    const Out cosine = sign * (quarters & 1 ? -across : along), sine = (IS_INVERSE ? sign : -sign) * (quarters & 1 ? along : across);
    real += a * cosine - b * sine, imaginary += a * sine + b * cosine;
}
if (IS_LAST && TAKES_REALS && (at == 0 || 2 * at == LENGTH)) imaginary = 0;
if (IS_LAST && IS_INVERSE) real /= (Out)LENGTH, imaginary /= (Out)LENGTH;
if (IS_LAST && GIVES_REALS) {
    buffers.out[index] = real;
} else {
    Out* const y = (IS_LAST ? buffers.out : buffers.to) + 2 * (i64)index;
    y[0] = real, y[1] = imaginary;
}
