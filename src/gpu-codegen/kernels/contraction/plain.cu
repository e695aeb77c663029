// Matrix product or convolution of any type and strides, without tensor cores: float stays float.

constexpr int DEPTH = 16, THREADS_N = TILE_N / 8, THREADS = TILE_M / THREAD_ROWS * THREADS_N;
#define TILES_M ceil_div(M, TILE_M)
#define TILES_N ceil_div(N, TILE_N)
constexpr int A_LOADS = TILE_M * DEPTH / THREADS, B_LOADS = TILE_N * DEPTH / THREADS;

// Neighbouring threads load whichever elements are neighbours in memory.
template <bool ALONG_K, int WIDTH>
struct Place {
    int k, across;
    DEVICE Place(int i) {
        const u32 element = i * THREADS + threadIdx.x;
        k = ALONG_K ? threadIdx.x % DEPTH : element / WIDTH;
        across = ALONG_K ? element / DEPTH : element % WIDTH;
    }
};
typedef Place<A_ALONG_K, TILE_M> PlaceA;
typedef Place<B_ALONG_K, TILE_N> PlaceB;

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Buffers buffers) {
    __shared__ __align__(16) Sum a[DEPTH][TILE_M + 4], b[DEPTH][TILE_N + 4];
    const int batch = blockIdx.x / (TILES_M * TILES_N);
    const int tile_row = blockIdx.x / TILES_N % TILES_M * TILE_M, tile_column = blockIdx.x % TILES_N * TILE_N;
    const int own_row = threadIdx.x / THREADS_N * THREAD_ROWS, own_column = threadIdx.x % THREADS_N * 8;

    Row rows[A_LOADS];
#pragma unroll
    for (int i = 0; i < A_LOADS; i++) rows[i] = Row(buffers.a, batch, tile_row + PlaceA(i).across);

    Vec<In, 1> next_a[A_LOADS];
    Vec<Right, 1> next_b[B_LOADS];
    auto load_next = [&](int first) {
#pragma unroll
        for (int i = 0; i < A_LOADS; i++) {
            const int k = first + PlaceA(i).k;
            next_a[i] = rows[i].has(k) ? load<1>(rows[i].at(k)) : Vec<In, 1>{};
        }
#pragma unroll
        for (int i = 0; i < B_LOADS; i++) {
            const int k = first + PlaceB(i).k, column = tile_column + PlaceB(i).across;
            next_b[i] = column < N && b_has(k) ? b_element(buffers, b_batch(batch), k, column) : Vec<Right, 1>{};
        }
    };

    await_inputs();
    load_next(0);
    Sum sums[THREAD_ROWS][8] = {};
#pragma unroll 1
    for (int first = 0; first < K; first += DEPTH) {
#pragma unroll
        for (int i = 0; i < A_LOADS; i++) a[PlaceA(i).k][PlaceA(i).across] = next_a[i][0];
#pragma unroll
        for (int i = 0; i < B_LOADS; i++) b[PlaceB(i).k][PlaceB(i).across] = next_b[i][0];
        __syncthreads();
        load_next(first + DEPTH);
#pragma unroll
        for (int k = 0; k < DEPTH; k++) {
            const Vec<Sum, THREAD_ROWS> left = load<THREAD_ROWS>(&a[k][own_row]);
            const Vec<Sum, 8> right = load<8>(&b[k][own_column]);
#pragma unroll
            for (int i = 0; i < THREAD_ROWS * 8; i++) sums[i / 8][i % 8] += left[i / 8] * right[i % 8];
        }
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < THREAD_ROWS; i++) {
        const int row = tile_row + own_row + i, column = tile_column + own_column;
        store_run(buffers, batch, row, column, finish(fetch_clamped(buffers, batch, row, column), sums[i]));
    }
}
