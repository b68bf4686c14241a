// Batch normalization of channels-last data, in two passes over it each way.
#include "call.hpp"

namespace ideep {
namespace {

// An image as a matrix with a column for each channel.
struct Pixels : Tensor {
    explicit Pixels(const Tensor& x) {
        expect(x.ndim() >= 2, "x (N, C, ...)");
        Tensor::operator=(dense_image(x));
        channels = x.shape[1];
        count = channels ? size / channels : 0;
    }
    const float* row(Index i) const { return data + i * channels; }

    Index count, channels;
};

Pixels gradient_of(const Pixels& x, const Tensor& gy) {
    expect(gy.shape == x.shape, "a gy of the shape of x");
    return Pixels(gy);
}

struct Moments {
    Tensor cache;  // the means, then the inverse standard deviations
    std::vector<double> variance;
};

Moments moments_of(const Pixels& x, double eps) {
    const Index n = x.channels;
    const auto totals = parallel_totals(x.count, n, 2 * n, [&](Index i, Index end, double* to) {
        loops().column_moments(end - i, n, x.row(i), to);
    });
    Moments moments{empty({2, n}), std::vector<double>(n)};
    for (Index c = 0; c < n; ++c) {
        const double mean = totals[c] / x.count, variance = totals[n + c] / x.count - mean * mean;
        moments.variance[c] = variance < 0 ? 0 : variance;
        moments.cache.data[c] = mean;
        moments.cache.data[n + c] = 1 / std::sqrt(moments.variance[c] + eps);
    }
    return moments;
}

std::vector<float> inverse_deviations(const Tensor& var, float eps) {
    std::vector<float> result(var.size);
    for (Index c = 0; c < var.size; ++c) result[c] = 1 / std::sqrt(var.data[c] + eps);
    return result;
}

std::vector<float> scales(const Tensor& gamma, const float* inv_std) {
    std::vector<float> result(gamma.size);
    for (Index c = 0; c < gamma.size; ++c) result[c] = gamma.data[c] * inv_std[c];
    return result;
}

Tensor normalize(const Pixels& x, const float* mean, const float* scale, const float* shift) {
    Tensor y = empty_image(x.shape);
    parallel_for(x.count, x.channels, [&](Index i, Index end, int) {
        loops().normalize(end - i, x.channels, x.row(i), {mean, scale, shift, nullptr},
                          y.data + i * x.channels);
    });
    return y;
}

// The gradients of gamma and beta.
std::pair<Tensor, Tensor> affine_gradients(const Pixels& x, const Pixels& gy, const float* mean,
                                           const float* inv_std) {
    const Index n = x.channels;
    const auto totals = parallel_totals(x.count, n, 2 * n, [&](Index i, Index end, double* to) {
        loops().column_dots(end - i, n, x.row(i), mean, gy.row(i), to);
    });
    const Tensor ggamma = empty({n}), gbeta = empty({n});
    for (Index c = 0; c < n; ++c) {
        gbeta.data[c] = totals[c];
        ggamma.data[c] = totals[n + c] * inv_std[c];
    }
    return {ggamma, gbeta};
}

Ref batch_norm(const Call& call) {
    const Pixels x(call.input(0));
    const Index n = x.channels;
    const Tensor gamma = call.vector(1, n), beta = call.vector(2, n);
    const double eps = call.number(5), decay = call.number(6);
    Tensor running[2];
    for (int i = 0; i < 2 && call[3] != Py_None; ++i) {
        running[i] = target_of(call[3 + i]);
        expect(running[i].shape == gamma.shape, "running statistics for each channel");
    }
    if (!x.size) return hand_over();
    const auto [cache, variance] = moments_of(x, eps);
    const Tensor y = normalize(x, cache.data, scales(gamma, cache.data + n).data(), beta.data);
    Ref result = tuple_of(y, cache);
    const double unbias = double(x.count) / std::max<Index>(x.count - 1, 1);
    for (int i = 0; i < 2 && running[i]; ++i) {
        for (Index c = 0; c < n; ++c) {
            float& average = running[i].data[c * running[i].strides[0]];
            average = decay * average + (1 - decay) * (i ? variance[c] * unbias : cache.data[c]);
        }
    }
    return result;
}

Ref batch_norm_grad(const Call& call) {
    const Pixels x(call.input(0)), gy = gradient_of(x, call.input(2));
    const Index n = x.channels;
    const Tensor gamma = call.vector(1, n);
    if (!x.size) return hand_over();
    Tensor cache = call.cache(4, {2, n}, c_order(2));
    if (!cache) cache = moments_of(x, call.number(3)).cache;
    const float *mean = cache.data, *inv_std = cache.data + n;
    const auto [ggamma, gbeta] = affine_gradients(x, gy, mean, inv_std);
    std::vector<float> scale = scales(gamma, inv_std), shift(n), slope(n);
    for (Index c = 0; c < n; ++c) {
        shift[c] = gbeta.data[c] / x.count;
        slope[c] = ggamma.data[c] / x.count * inv_std[c];
    }
    const Tensor gx = empty_image(x.shape);
    parallel_for(x.count, n, [&](Index i, Index end, int) {
        loops().normalize_grad(end - i, n, x.row(i), gy.row(i),
                               {mean, scale.data(), shift.data(), slope.data()}, gx.data + i * n);
    });
    return tuple_of(gx, ggamma, gbeta);
}

Ref fixed_batch_norm(const Call& call) {
    const Pixels x(call.input(0));
    const Index n = x.channels;
    const Tensor gamma = call.vector(1, n), beta = call.vector(2, n), mean = call.vector(3, n);
    const auto inv_std = inverse_deviations(call.vector(4, n), call.number(5));
    return normalize(x, mean.data, scales(gamma, inv_std.data()).data(), beta.data).owner;
}

Ref fixed_batch_norm_grad(const Call& call) {
    const Pixels x(call.input(0)), gy = gradient_of(x, call.input(4));
    const Index n = x.channels;
    const Tensor gamma = call.vector(1, n), mean = call.vector(2, n);
    const auto inv_std = inverse_deviations(call.vector(3, n), call.number(5));
    const std::vector<float> scale = scales(gamma, inv_std.data()), nothing(n);
    const auto [ggamma, gbeta] = affine_gradients(x, gy, mean.data, inv_std.data());
    const Tensor gmean = empty({n}), gvar = empty({n});
    for (Index c = 0; c < n; ++c) {
        gmean.data[c] = -gbeta.data[c] * scale[c];
        gvar.data[c] = ggamma.data[c] * scale[c] * (-0.5f * inv_std[c]);
    }
    const Tensor gx = normalize(gy, nothing.data(), scale.data(), nothing.data());
    return tuple_of(gx, ggamma, gbeta, gmean, gvar);
}

const Registration registration{
    {"batch_norm", 7, batch_norm},
    {"batch_norm_grad", 5, batch_norm_grad},
    {"fixed_batch_norm", 6, fixed_batch_norm},
    {"fixed_batch_norm_grad", 6, fixed_batch_norm_grad},
};

}  // namespace
}  // namespace ideep
