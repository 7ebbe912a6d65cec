/* peer_in_c.c, in C++. */
#include <plankey/plankey.hpp>

#include <iostream>

int main() try {
    plankey::Context context("peer", "1");
    context.set_inputs(plankey::fields("costs", std::vector{0.1, 2.0}, "offset", -2, "name",
                                       "modèle", "tied", nullptr));
    context.set_budget("gpu0", int64_t{80} << 30);
    context.set_budget("host", int64_t{512} << 30);
    auto [plan, result] = plankey::Cache().plan(context, [](plankey::Plan &fresh) {
        fresh.set_value(plankey::fields("author", "cpp", "cuts", std::vector{0, 300}));
        fresh.set_usage("gpu0", 1000);
    });
    std::cout << result.key().hex() << ' ' << plankey_outcome_name(result.outcome()) << ' '
              << plan.value()["author"].as<std::string>();
    for (int cut : plan.value()["cuts"].as<std::vector<int>>()) {
        std::cout << ' ' << cut;
    }
    return 0;
} catch (const std::exception &error) {
    std::cerr << error.what();
    return 1;
}
