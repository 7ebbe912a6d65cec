/* Cuts a transformer into pipeline stages so that the slowest stage is as fast as it can be, and
 * each fits its device. Usage: pipeline_planner BATCH MIB_OF_STAGE_0 [MIB_OF_STAGE_1...] */
#include <plankey/plankey.hpp>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <limits>

namespace {

/* The planner, which knows nothing of plankey. */

struct Layer {
    int64_t flops;
    int64_t weight_bytes;     /* with gradients and optimizer state */
    int64_t activation_bytes; /* kept for each microbatch in flight */
};

struct Stage {
    size_t first;
    size_t end;
    int64_t bytes;
};

std::vector<Layer> transformer(int64_t batch) {
    const int64_t hidden = 4096, vocabulary = 128256, tokens = 2048 * batch;
    const int64_t block = 12 * hidden * hidden, embedding = vocabulary * hidden;
    std::vector<Layer> layers(34, {6 * tokens * block, 16 * block, 34 * tokens * hidden});
    layers.front() = {tokens * hidden, 16 * embedding, 2 * tokens * hidden};
    layers.back() = {6 * tokens * embedding, 16 * embedding, 4 * tokens * vocabulary};
    return layers;
}

/* Dynamic programming over (stages used, layers placed). With one forward and one backward pass in
 * turn, a stage holds a microbatch for itself and one for each later stage. */
std::vector<Stage> partition(const std::vector<Layer> &layers, const std::vector<int64_t> &memory) {
    constexpr int64_t impossible = std::numeric_limits<int64_t>::max();
    struct Best {
        int64_t slowest = impossible;
        Stage last{};
    };
    std::vector best(memory.size() + 1, std::vector<Best>(layers.size() + 1));
    best[0][0].slowest = 0;
    for (size_t stage = 0; stage < memory.size(); stage++) {
        auto in_flight = static_cast<int64_t>(memory.size() - stage);
        for (size_t first = 0; first < layers.size(); first++) {
            int64_t flops = 0, bytes = 0;
            for (size_t end = first + 1; end <= layers.size(); end++) {
                const Layer &layer = layers[end - 1];
                flops += layer.flops;
                bytes += layer.weight_bytes + (in_flight * layer.activation_bytes);
                int64_t slowest = std::max(best[stage][first].slowest, flops);
                if (bytes <= memory[stage] && slowest < best[stage + 1][end].slowest) {
                    best[stage + 1][end] = {slowest, {first, end, bytes}};
                }
            }
        }
    }
    if (best.back().back().slowest == impossible) {
        throw std::runtime_error("the model cannot be cut to fit these stages");
    }
    std::vector<Stage> stages(memory.size());
    for (size_t stage = stages.size(), end = layers.size(); stage--; end = stages[stage].first) {
        stages[stage] = best[stage + 1][end].last;
    }
    return stages;
}

/* The adapter. */

void to_plankey(plankey::Writer &out, const Layer &layer) {
    out.fields("flops", layer.flops, "weight_bytes", layer.weight_bytes, "activation_bytes",
               layer.activation_bytes);
}

void to_plankey(plankey::Writer &out, const Stage &stage) {
    out.write(std::tie(stage.first, stage.end, stage.bytes));
}

void from_plankey(const plankey::Value &in, Stage &stage) {
    std::tie(stage.first, stage.end, stage.bytes) = in.as<std::tuple<size_t, size_t, int64_t>>();
}

std::vector<Stage> cached_partition(const std::vector<Layer> &layers,
                                    const std::vector<int64_t> &memory) {
    plankey::Context context("pipeline", "1");
    context.set_inputs(plankey::fields("layers", layers));
    for (size_t i = 0; i < memory.size(); i++) {
        context.set_budget("stage" + std::to_string(i), memory[i]);
    }
    auto make_plan = [&](plankey::Plan &plan) {
        std::vector<Stage> stages = partition(layers, memory);
        plan.set_value(stages);
        for (size_t i = 0; i < stages.size(); i++) {
            plan.set_usage("stage" + std::to_string(i), stages[i].bytes);
        }
    };
    plankey::PlanOptions options;
    options.explain_seconds = 1;
    auto [plan, result] = plankey::Cache().plan(context, make_plan, options);
    std::printf("%s %.12s %s\n", plankey_outcome_name(result.outcome()), result.key().hex().c_str(),
                result.reason().c_str());
    return plan.value().as<std::vector<Stage>>();
}

/* The program. */

int64_t number(const std::string &text, int64_t limit) {
    int64_t value = 0;
    const char *end = text.data() + text.size();
    if (std::from_chars(text.data(), end, value).ptr != end || value < 1 || value > limit) {
        throw std::runtime_error("expected a number from 1 to " + std::to_string(limit));
    }
    return value;
}

} // namespace

int main(int argc, char **argv) try {
    if (argc < 3) {
        throw std::runtime_error(
            "usage: pipeline_planner BATCH MIB_OF_STAGE_0 [MIB_OF_STAGE_1...]");
    }
    std::vector<int64_t> memory;
    for (int i = 2; i < argc; i++) {
        memory.push_back(number(argv[i], 1 << 30) << 20);
    }
    for (const Stage &stage : cached_partition(transformer(number(argv[1], 1024)), memory)) {
        std::printf("layers %zu to %zu in %lld MiB\n", stage.first, stage.end - 1,
                    static_cast<long long>((stage.bytes + (1 << 20) - 1) >> 20));
    }
    return 0;
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
