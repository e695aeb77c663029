// What is sorted: a key, and the position that it came from, which decides between equal keys.
struct alignas(2 * sizeof(Key)) Item {
    Key key;
    u32 position;
};

// Fills up a tile, and sorts after every real item.
constexpr u32 PADDING = ~0u;

// An unsigned number that orders as `value` does. The two zeros are equal, and NaN is the greatest.
template <class T>
DEVICE Key order_key(T value) {
    if constexpr (REAL<T>) {
        constexpr BitsOf<T> SIGN = (BitsOf<T>)1 << (8 * sizeof(T) - 1);
        const BitsOf<T> bits = same_bits<BitsOf<T>>(value == 0 ? (T)0 : value);
        return value != value ? ~(BitsOf<T>)0 : bits & SIGN ? ~bits : bits | SIGN;
    } else {
        return (Key)value ^ (Key)SIGNED<T> << (8 * sizeof(Key) - 1);
    }
}
