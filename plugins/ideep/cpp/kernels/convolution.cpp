// Convolution on channels-last images: oneDNN's direct one, with the filters repacked to what it
// prefers, or under 'auto' Winograd's where that suits.
#include "call.hpp"
#include "winograd.hpp"

namespace kusari {
namespace {

class Convolution {
public:
    // `filters` and `channels` are the first two lengths of W.
    Convolution(const Window& window, Index filters, Index channels, Index groups)
        : window(window), output(window.output(filters)), filter{filters, channels} {
        expect(groups > 0 && filters % groups == 0 && window.image[1] % groups == 0 &&
                   window.image[1] / groups == channels,
               "channels and filters that divide into the groups");
        if (groups > 1) grouped_.push(groups);
        grouped_.push(filters / groups);
        grouped_.push(channels);
        for (Index length : window.ksize) {
            filter.push(length);
            grouped_.push(length);
        }
    }

    bool is_empty() const { return !window.image.product() || !output.product(); }

    bool prefers_winograd(const Call& call) const {
        return !call.always && winograd::suits(window, filter[0], window.image[1] / filter[1]);
    }

    // Calls create(x, W, y), with their layouts, on a miss of the cache.
    template <class Create>
    SharedPrimitive find(const char* kind, const Create& create) {
        key_ = Key(kind) << window;
        key_ << grouped_;
        return primitive(key_, [&](auto descriptor, auto attributes) {
            const Layout x = image_layout(window.image), y = image_layout(output);
            const Layout W(grouped_, dnnl_format_tag_any);
            const Dims gaps = window.gaps();
            return create(descriptor, +x, +W, +y, window.stride.begin(), gaps.begin(),
                          window.before.begin(), window.after.begin(), attributes);
        });
    }

    // Copy between C-contiguous filters and those of the primitive found last: into its
    // DNNL_ARG_WEIGHTS, or out of its DNNL_ARG_DIFF_WEIGHTS.
    void repack(const Primitive& user, int role, const float* from, float* to) {
        const auto reorder = primitive(key_ << role, [&](auto descriptor, auto attributes) {
            const Layout plain(grouped_);
            const_dnnl_memory_desc_t source = plain, target = user.layout(role);
            if (role != DNNL_ARG_WEIGHTS) std::swap(source, target);
            return dnnl_reorder_primitive_desc_create(descriptor, source, engine(), target,
                                                      engine(), attributes);
        });
        reorder->run({{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
    }

    const Window window;
    const Dims output;
    Dims filter;

private:
    Dims grouped_;
    Key key_{""};
};

Convolution with_filters(const Window& window, const Tensor& W, Index groups) {
    Convolution convolution(window, W.shape[0], W.shape[1], groups);
    expect(W.shape == convolution.filter, "filters of the window's size");
    return convolution;
}

dnnl_status_t describe_forward(dnnl_primitive_desc_t* descriptor, dnnl_prop_kind_t purpose,
                               const_dnnl_memory_desc_t x, const_dnnl_memory_desc_t W,
                               const_dnnl_memory_desc_t b, const_dnnl_memory_desc_t y,
                               const Index* stride, const Index* gaps, const Index* before,
                               const Index* after, const_dnnl_primitive_attr_t attributes) {
    return dnnl_convolution_forward_primitive_desc_create(descriptor, engine(), purpose,
                                                          dnnl_convolution_direct, x, W, b, y,
                                                          stride, gaps, before, after, attributes);
}

// oneDNN describes a backward primitive from a forward one.
template <class Describe>
auto after_forward(Describe describe) {
    return [=](auto descriptor, auto x, auto W, auto y, auto stride, auto gaps, auto before,
               auto after, auto attributes) {
        dnnl_primitive_desc_t hint;
        dnnl_status_t status = describe_forward(&hint, dnnl_forward_training, x, W, nullptr, y,
                                                stride, gaps, before, after, attributes);
        if (status != dnnl_success) return status;
        status = describe(descriptor, x, W, y, stride, gaps, before, after, hint, attributes);
        dnnl_primitive_desc_destroy(hint);
        return status;
    };
}

// Filters as the primitive that they were packed for wants them.
struct Packed {
    explicit Packed(SharedPrimitive user) : user(user), values(user->bytes(DNNL_ARG_WEIGHTS)) {}
    const SharedPrimitive user;
    const Scratch values;
};

// The filters in `memo` if they suit, else new ones, which take their place.
Shared<Box<Packed>> packed_filters(Convolution& plan, const SharedPrimitive& user, const Tensor& W,
                                   Memo* memo) {
    constexpr const char* key = "ideep filters";
    const auto known = memo ? memo->find<Packed>(key) : Shared<Box<Packed>>();
    if (known && dnnl_memory_desc_equal(known->value.user->layout(DNNL_ARG_WEIGHTS),
                                        user->layout(DNNL_ARG_WEIGHTS))) {
        return known;
    }
    const auto packed = boxed<Packed>(user);
    plan.repack(*user, DNNL_ARG_WEIGHTS, dense(W).data, packed->value.values.data());
    if (memo) memo->keep(key, packed);
    return packed;
}

Tensor winograd_filters(const Tensor& W, Memo* memo) {
    constexpr const char* key = "ideep Winograd filters";
    const auto known = memo ? memo->find<Tensor>(key) : Shared<Box<Tensor>>();
    if (known && known->value.shape == winograd::transformed_shape(W)) return known->value;
    const Tensor U = winograd::transformed(W, false);
    if (memo && U) memo->keep(key, boxed<Tensor>(U));
    return U;
}

// oneDNN's forward pass is five times slower on groups narrower than a vector. Neighbours among
// them run as one group, whose filters are zero outside their own channels. That takes a finite x.
Index groups_to_merge(const Tensor& W, Index groups) {
    const Index channels = W.shape[1];
    return (channels == 2 || channels == 4) && groups % (8 / channels) == 0 ? 8 / channels : 1;
}

Tensor merged_filters(const Tensor& given, Index groups, Index merged) {
    const Tensor W = dense(given);
    Dims shape = W.shape;
    shape[1] *= merged;
    const Tensor wide = empty(shape);
    const Index size = W.size / shape[0], each = shape[0] / groups;
    std::fill_n(wide.data, wide.size, 0.f);
    for (Index o = 0; o < shape[0]; ++o) {
        std::copy_n(W.data + o * size, size, wide.data + (o * merged + o / each % merged) * size);
    }
    return wide;
}

// With `finishes`, an epilogue follows the memo in the call.
Value convolve(const Call& call, const Tensor& W, Index groups, Memo* memo, bool finishes = false) {
    Tensor x = call.input(0);
    Convolution plan = with_filters({call[3], x.shape}, W, groups);
    const Tensor b = call.optional_vector(2, W.shape[0]);
    if (plan.is_empty()) return hand_over();
    x = dense_image(x);
    const Index merged = groups_to_merge(W, groups);
    if (merged > 1 && !call.always && is_finite(x)) {
        return convolve(call, merged_filters(W, groups, merged), groups / merged, memo, finishes);
    }
    std::optional<Epilogue> epilogue;
    if (finishes) epilogue.emplace(call, 6, plan.output);
    if (const Tensor U = plan.prefers_winograd(call) ? winograd_filters(W, memo) : Tensor{}) {
        return winograd::convolve(x, W, U, b.data, plan.window, epilogue ? &*epilogue : nullptr);
    }
    const auto forward =
        plan.find(b ? "biased convolution" : "convolution",
                  [&](auto descriptor, auto src, auto filter, auto... rest) {
                      const Layout bias({W.shape[0]});
                      return describe_forward(descriptor, dnnl_forward_training, src, filter,
                                              b ? +bias : nullptr, rest...);
                  });
    const auto packed = packed_filters(plan, forward, W, memo);
    Tensor y = empty_image(plan.output);
    forward->run({{DNNL_ARG_SRC, dense_image(x).data},
                  {DNNL_ARG_WEIGHTS, packed->value.values.data()},
                  {DNNL_ARG_BIAS, b.data},
                  {DNNL_ARG_DST, y.data}});
    if (epilogue) epilogue->apply(y);
    return y.owner;
}

Value convolution(const Call& call) {
    return convolve(call, call.input(1), call.integer(4), nullptr);
}

Memo* memo_of(const Value& value) {
    if (value.kind() != Kind::kMemo) throw Invalid{Error::kType, "a dict as the memo"};
    return &value.as_memo();
}

Value fixed_convolution(const Call& call) {
    return convolve(call, call.input(1), call.integer(4), memo_of(call[5]));
}

Value convolution_epilogue(const Call& call) {
    Memo* const memo = call[5].is_none() ? nullptr : memo_of(call[5]);
    return convolve(call, call.input(1), call.integer(4), memo, true);
}

Value convolution_grad_input(const Call& call) {
    const Tensor gy = call.input(0), W = call.input(1);
    Convolution plan = with_filters({call[3], dims_of(call[2])}, W, call.integer(4));
    expect(gy.shape == plan.output, "a gy of the output's shape");
    if (plan.is_empty()) return hand_over();
    if (const Tensor U = plan.prefers_winograd(call) ? winograd::transformed(W, true) : Tensor{}) {
        return winograd::grad_input(gy, W, U, plan.window);
    }
    const auto backward =
        plan.find("convolution_grad_input", after_forward([](auto descriptor, auto... rest) {
                      return dnnl_convolution_backward_data_primitive_desc_create(
                          descriptor, engine(), dnnl_convolution_direct, rest...);
                  }));
    const Scratch packed(backward->bytes(DNNL_ARG_WEIGHTS));
    plan.repack(*backward, DNNL_ARG_WEIGHTS, dense(W).data, packed.data());
    Tensor gx = empty_image(plan.window.image);
    backward->run({{DNNL_ARG_DIFF_DST, dense_image(gy).data},
                   {DNNL_ARG_WEIGHTS, packed.data()},
                   {DNNL_ARG_DIFF_SRC, gx.data}});
    return gx.owner;
}

Value convolution_grad_weight(const Call& call) {
    const Tensor x = call.input(0), gy = call.input(1);
    const Window window(call[2], x.shape);
    const Index groups = call.integer(3);
    Convolution plan(window, gy.shape[1], groups > 0 ? x.shape[1] / groups : 0, groups);
    expect(gy.shape == plan.output, "a gy of the output's shape");
    if (plan.is_empty()) return hand_over();
    if (plan.prefers_winograd(call)) return winograd::grad_weight(x, gy, window).owner;
    Tensor gW = empty(plan.filter);
    const auto backward = plan.find(
        "convolution_grad_weight",
        after_forward([](auto descriptor, auto src, auto filter, auto... rest) {
            return dnnl_convolution_backward_weights_primitive_desc_create(
                descriptor, engine(), dnnl_convolution_direct, src, filter, nullptr, rest...);
        }));
    const Scratch packed(backward->bytes(DNNL_ARG_DIFF_WEIGHTS));
    backward->run({{DNNL_ARG_SRC, dense_image(x).data},
                   {DNNL_ARG_DIFF_DST, dense_image(gy).data},
                   {DNNL_ARG_DIFF_WEIGHTS, packed.data()}});
    plan.repack(*backward, DNNL_ARG_DIFF_WEIGHTS, packed.data(), gW.data);
    return gW.owner;
}

const Registration registration{
    {"convolution", 5, convolution},
    {"fixed_convolution", 6, fixed_convolution},
    {"convolution_epilogue", 9, convolution_epilogue},
    {"convolution_grad_input", 5, convolution_grad_input},
    {"convolution_grad_weight", 4, convolution_grad_weight},
};

}  // namespace
}  // namespace kusari
