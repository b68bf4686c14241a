#include "traverse.hpp"

namespace kusari {
namespace {

// The result is made in contiguous tiles of at most so many elements. An operand's tile is read
// where it lies if it is contiguous too, and is otherwise gathered into a buffer.
constexpr Index kTile = 4096;

// The axes from the innermost outward, with neighbours merged where both operands allow it.
struct Nest {
    Dims lengths, strides[2];

    Nest(const Tensor& a, const Tensor& b, const Dims& shape, const Dims& order) {
        const Dims given[2] = {a.strides_for(shape), b.strides_for(shape)};
        for (int i = shape.size(); i--;) {
            const Index axis = order[i];
            const auto continues = [&](int k) {
                return given[k][axis] == strides[k].back() * lengths.back();
            };
            if (shape[axis] == 1) continue;
            if (lengths.size() && continues(0) && continues(1)) {
                lengths.back() *= shape[axis];
            } else {
                add_axis(shape[axis], given[0][axis], given[1][axis]);
            }
        }
        while (lengths.size() < 2) add_axis(1, 0, 0);
    }

    void add_axis(Index length, Index a, Index b) {
        lengths.push(length);
        strides[0].push(a);
        strides[1].push(b);
    }
};

class TileReader {
public:
    TileReader(const float* data, const Dims& strides) : data_(data), strides_(strides) {}

    const float* read(const Dims& position, Index rows, Index columns) {
        if (!data_) return nullptr;
        const float* corner = data_;
        for (int i = 0; i < position.size(); ++i) corner += position[i] * strides_[i];
        if (strides_[0] == 1 && (rows == 1 || strides_[1] == columns)) return corner;
        if (corner != held_ || rows * columns > held_size_) {  // a broadcast tile is gathered once
            loops().gather(rows, columns, {corner, strides_[1], strides_[0]}, buffer_, columns);
            held_ = corner;
            held_size_ = rows * columns;
        }
        return buffer_;
    }

private:
    alignas(64) float buffer_[kTile];
    const float *data_, *held_ = nullptr;
    const Dims& strides_;
    Index held_size_ = 0;
};

}  // namespace

void traverse(MapLoop loop, Index cost, float parameter, const Tensor& a, const Tensor& b,
              const Tensor& y, const Dims& order) {
    if (!y.size) return;
    const auto lies_like_y = [&](const Tensor& x) {
        return x.shape == y.shape && x.is_dense(order);
    };
    if (lies_like_y(a) && (!b || lies_like_y(b))) {
        return map_contiguous(loop, cost, parameter, y.size, a.data, b.data, y.data);
    }

    const Nest nest(a, b, y.shape, order);
    const Dims& lengths = nest.lengths;
    const Index width = std::min(lengths[0], kTile), height = std::min(lengths[1], kTile / width);
    const Index across = (lengths[0] + width - 1) / width,
                down = (lengths[1] + height - 1) / height;
    const Index planes = y.size / (lengths[0] * lengths[1]);
    parallel_for(planes * down * across, width * height * cost, [&](Index begin, Index end, int) {
        TileReader first(a.data, nest.strides[0]), second(b.data, nest.strides[1]);
        Dims position = lengths;
        for (Index tile = begin; tile < end; ++tile) {
            const Index plane = tile / (across * down);
            position[0] = tile % across * width;
            position[1] = tile / across % down * height;
            for (Index i = 2, rest = plane; i < lengths.size(); rest /= lengths[i++]) {
                position[i] = rest % lengths[i];
            }
            const Index columns = std::min(width, lengths[0] - position[0]);
            const Index rows = std::min(height, lengths[1] - position[1]);
            loop(rows * columns, first.read(position, rows, columns),
                 second.read(position, rows, columns),
                 y.data + (plane * lengths[1] + position[1]) * lengths[0] + position[0], parameter);
        }
    });
}

Tensor copy_of(const Tensor& x, const Dims& order) {
    Tensor y = empty(x.shape, order);
    traverse(loops().copy, 1, 0, x, {}, y, order);
    return y;
}

}  // namespace kusari
