#include "product.hpp"

#include "onednn.hpp"
#include "threads.hpp"
#include "traverse.hpp"

namespace ideep {
namespace {

// The own loop streams all of b for every six rows of a, so b has to fit the cache.
constexpr Index kSmallOperand = 1 << 15;
// Multiply-adds up to which a primitive's fixed cost outweighs its threads and its packing.
constexpr Index kSmallProduct = 1 << 19;
constexpr Index kMultiplyAddsPerAddition = 16;

// The matrices of an operand, numbered as those of the result are.
struct Stack {
    Stack(const Tensor& x, const Dims& batch) : data(x.data), batch(batch) {
        Dims shape = batch;
        shape.push(x.shape[x.ndim() - 2]);
        shape.push(x.shape[x.ndim() - 1]);
        strides = x.strides_for(shape);
        // An axis of length 1 gets the stride that it would have in a C-contiguous matrix.
        const Index rows = shape[batch.size()], columns = shape.back();
        column = columns == 1 ? 1 : strides.back();
        row = rows == 1 ? columns : strides[batch.size()];
    }

    const float* operator[](Index index) const {
        const float* matrix = data;
        for (int axis = batch.size(); axis--; index /= batch[axis]) {
            matrix += index % batch[axis] * strides[axis];
        }
        return matrix;
    }

    const float* data;
    Dims batch, strides;
    Index row, column;
};

struct Problem {
    Index m, n, k;
    Dims batch;
    const float* bias;
    float* c;
};

void multiply_by_loop(const Problem& p, const Stack& a, const Stack& b) {
    const bool packs = b.column != 1;
    const Index count = p.batch.product(), packed_size = (p.k * p.n + 15) / 16 * 16;
    const Index cost = p.m * p.n * p.k / kMultiplyAddsPerAddition + 1;
    const Index team = count * cost < kParallelWork ? 1 : thread_count();
    const Scratch packed(packs ? team * packed_size * sizeof(float) : 0);
    parallel_for(count, cost, [&](Index begin, Index end, int thread) {
        for (Index i = begin; i < end; ++i) {
            float* const c = p.c + i * p.m * p.n;
            Product product{p.m, p.n, p.k, a[i], a.row, a.column, b[i], b.row, p.bias, c};
            if (packs) {
                float* const rows = packed.data() + thread * packed_size;
                loops().gather(p.k, p.n, product.b, b.row, b.column, rows);
                product.b = rows;
                product.b_row = p.n;
            }
            loops().product(product);
        }
    });
}

// oneDNN's tuned code wants matrices whose rows or columns are contiguous and do not overlap.
Tensor with_lines(Tensor x) {
    const int last = x.ndim() - 1;
    const Index rows = x.shape[last - 1], columns = x.shape[last];
    const Index row = x.strides[last - 1], column = x.strides[last];
    const auto apart = [](Index stride, Index length) {
        return stride >= length && stride < 1 << 24;
    };
    const bool by_rows = (columns == 1 || column == 1) && (rows == 1 || apart(row, columns));
    const bool by_columns = rows > 1 && columns > 1 && row == 1 && apart(column, rows);
    return by_rows || by_columns ? std::move(x) : dense(std::move(x));
}

void multiply_by_primitive(const Problem& p, const Stack& a, const Stack& b) {
    if (std::max({p.m, p.n, p.k}) >= INT32_MAX) throw Unsupported{"an axis too long for oneDNN"};
    const Dims strides{a.row, a.column, b.row, b.column};
    const auto matmul =
        primitive(Key("matmul") << p.m << p.n << p.k << strides << (p.bias != nullptr),
                  [&](auto descriptor, auto attributes) {
                      const Layout bias({1, p.n});
                      return dnnl_matmul_primitive_desc_create(
                          descriptor, engine(), Layout({p.m, p.k}, {a.row, a.column}),
                          Layout({p.k, p.n}, {b.row, b.column}), p.bias ? +bias : nullptr,
                          Layout({p.m, p.n}), attributes);
                  });
    for (Index i = 0, count = p.batch.product(); i < count; ++i) {
        matmul->run({{DNNL_ARG_SRC, a[i]},
                     {DNNL_ARG_WEIGHTS, b[i]},
                     {DNNL_ARG_BIAS, p.bias},
                     {DNNL_ARG_DST, p.c + i * p.m * p.n}});
    }
}

Dims leading_axes(const Tensor& x) {
    Dims batch;
    for (int axis = 0; axis < x.ndim() - 2; ++axis) batch.push(x.shape[axis]);
    return batch;
}

}  // namespace

Tensor transposed(Tensor x) {
    std::swap(x.shape[x.ndim() - 2], x.shape.back());
    std::swap(x.strides[x.ndim() - 2], x.strides.back());
    return x;
}

Tensor multiply(Tensor a, Tensor b, const float* bias, bool always) {
    expect(a.ndim() >= 2 && b.ndim() >= 2, "operands of two or more axes");
    Problem p{a.shape[a.ndim() - 2], b.shape.back(), a.shape.back(), {}, bias, nullptr};
    expect(b.shape[b.ndim() - 2] == p.k && broadcast(leading_axes(a), leading_axes(b), p.batch),
           "matrices that can be multiplied");
    Dims shape = p.batch;
    shape.push(p.m);
    shape.push(p.n);
    Tensor c = empty(shape);
    p.c = c.data;
    if (!c.size) return c;

    if (p.k && c.size > p.m * p.n && b.size == p.k * p.n) {  // one b for all: one tall product
        a = dense(std::move(a));
        p.m = c.size / p.n;
        p.batch = {};
        a.shape = {p.m, p.k};
        a.strides = {p.k, 1};
        b.strides = {b.strides[b.ndim() - 2], b.strides.back()};
        b.shape = {p.k, p.n};
    }
    const bool small = p.k * p.n <= kSmallOperand && (p.m * p.n * p.k <= kSmallProduct ||
                                                      p.batch.product() >= 2 * thread_count());
    if (!p.k || (small && !always)) {
        multiply_by_loop(p, {a, p.batch}, {b, p.batch});
    } else {
        a = with_lines(std::move(a));
        b = with_lines(std::move(b));
        multiply_by_primitive(p, {a, p.batch}, {b, p.batch});
    }
    return c;
}

}  // namespace ideep
