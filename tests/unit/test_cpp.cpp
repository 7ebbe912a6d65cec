/* plankey.hpp. It is one suite, since each that includes the header is slow to compile. */
#include <plankey/plankey.hpp>

#include <fstream>
#include <thread>

#include <array>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include <check.h>

extern "C" {
#include "support/suite.h"
}

using namespace std::string_literals;
using plankey::Cache;
using plankey::Context;
using plankey::fields;
using plankey::Plan;
using plankey::Value;
using plankey::Writer;

namespace {

constexpr int64_t gib = int64_t{1} << 30;

enum class Schedule : uint8_t { gpipe, interleaved };

struct Mesh {
    std::vector<int> shape;
    std::optional<std::string> name;
};

void to_plankey(Writer &out, const Mesh &mesh) {
    out.fields("shape", mesh.shape, "name", mesh.name);
}

void from_plankey(const Value &in, Mesh &mesh) {
    mesh = {in["shape"].as<std::vector<int>>(), in["name"].as<std::optional<std::string>>()};
}

/* No std::exception, and so only an exception that was carried whole can be caught as one. */
struct Surprise {
    int number;
};

template <class Action> void assert_throws(plankey_status status, const char *part, Action action) {
    try {
        action();
    } catch (const plankey::Error &error) {
        assert_contains(error.what(), part);
        ck_assert_int_eq(error.status(), status);
        return;
    }
    ck_abort_msg("nothing was thrown, instead of: %s", part);
}

template <class Action> int surprise_from(Action action) {
    try {
        action();
    } catch (const Surprise &surprise) {
        return surprise.number;
    }
    return 0;
}

template <class T> bool round_trips(const T &object, const std::string &encoded) {
    return Writer(object).bytes() == encoded && Value(encoded).as<T>() == object;
}

Context general(int layers, int64_t budget = 80 * gib) {
    Context context("pipeline", "1", fields("schedule", Schedule::interleaved));
    context.set_inputs(fields("layers", layers));
    context.set_budget("gpu0", budget);
    return context;
}

void cut_in_two(Plan &plan) {
    plan.set_value(fields("cuts", std::vector{0, 12}));
    plan.set_usage("gpu0", 70 * gib);
    plan.set_producer("tests");
}

void must_not_plan(Plan & /*plan*/) {
    throw Surprise{-1};
}

} // namespace

START_TEST(objects_have_their_canonical_form_and_come_back) {
    ck_assert(round_trips(true, "\xc3"));
    ck_assert(round_trips(int8_t{-33}, "\xd0\xdf"));
    ck_assert(round_trips(UINT64_MAX, "\xcf" + std::string(8, '\xff')));
    ck_assert(round_trips(0.5F, "\xca\x3f\0\0\0"s));
    ck_assert(round_trips(Schedule::interleaved, "\x01"));
    ck_assert(round_trips("x\0y"s, "\xa3x\0y"s));
    ck_assert(round_trips(std::vector{std::byte{7}}, "\xc4\x01\x07"));
    ck_assert(round_trips(std::vector{true, false}, "\x92\xc3\xc2"));
    ck_assert(round_trips(std::vector<std::optional<int>>{std::nullopt, 1}, "\x92\xc0\x01"));
    ck_assert(round_trips(std::array{2, 1}, "\x92\x02\x01"));
    ck_assert(round_trips(std::tuple{1, "x"s}, "\x92\x01\xa1x"));
    ck_assert(round_trips(std::unordered_set{2, 1}, "\x93\xd4\x01\0\x01\x02"s));
    ck_assert(round_trips(std::multiset{1, 1}, "\x92\x01\x01"));
    ck_assert(round_trips(std::unordered_map<std::string, int>{{"xx", 1}, {"y", 2}},
                          "\x82\xa1y\x02\xa2xx\x01"));
    ck_assert(plankey::key("x") == plankey::key(std::string_view("x")));
    ck_assert(plankey::key(std::string_view()) == plankey::key(""));
    ck_assert(plankey::key(1) != plankey::key(1.0));

    Value value(fields("meshes", std::vector<Mesh>{{{2, 4}, "dp"}, {{8}, {}}}).bytes());
    auto meshes = value["meshes"].as<std::vector<Mesh>>();
    ck_assert(meshes.size() == 2 && meshes[0].name == "dp" && meshes[1].shape == std::vector{8});
    ck_assert(plankey::key(value) == plankey::key(fields("meshes", meshes)));
    ck_assert_int_eq(value["meshes"].as<std::vector<Value>>()[1]["name"].type(), PLANKEY_TYPE_NIL);
}
END_TEST

START_TEST(a_value_of_another_shape_throws_with_its_place) {
    Value value(fields("a", fields("b", std::vector{1, 300, -1})).bytes());
    Value items = value["a"]["b"];
    auto refuses = [](const char *part, auto action) {
        assert_throws(PLANKEY_INVALID, part, action);
    };
    refuses("a: byte 0: the map has no field \"c\"", [&] { value["a"]["c"]; });
    refuses("a.b: 300 is out of the range", [&] { items.as<std::vector<int8_t>>(); });
    refuses("a.b: byte 5: the integer is negative", [&] { items.as<std::vector<size_t>>(); });
    refuses("expected 2 items, not 3", [&] { items.as<std::pair<int, int>>(); });
    refuses("expected a string, not an array", [&] { items.as<std::string>(); });
    refuses("declares more", [] { Value("\xdd\x7f\xff\xff\xff").as<std::vector<int>>(); });
    refuses("a: repeated key", [] { plankey::key(fields("a", 1, "a", 2)); });
    refuses("NUL", [] { general(1).set_budget("gpu\0one"s, 1); });
    refuses("gpu0", [] { general(1, -1).key(); });
    refuses("no value", [] { Plan().value(); });
}
END_TEST

START_TEST(a_general_plan_is_stored_served_and_explained) {
    Cache cache(scratch_directory());
    ck_assert(!cache.get_plan(general(24)));
    ck_assert_int_eq(cache.plan(general(24), cut_in_two).result.outcome(), PLANKEY_STORED);

    auto [plan, result] = cache.plan(general(24, (80 * gib) - (2 << 20)), must_not_plan);
    ck_assert(result.outcome() == PLANKEY_HIT && result.key() == general(24).key());
    ck_assert(plan.usage().at("gpu0") == 70 * gib && plan.producer() == "tests");
    ck_assert(plan.encode() == result.data());
    assert_throws(PLANKEY_UNFIT, "gpu0", [&, &stored = plan] { stored.check(general(24, gib)); });

    Value outlives_its_plan = cache.plan(general(24), must_not_plan).plan.value()["cuts"];
    ck_assert((outlives_its_plan.as<std::vector<int>>() == std::vector{0, 12}));

    plankey::Explanation why = cache.explain(general(32));
    ck_assert(why.finding == PLANKEY_FINDING_DIFFERS && why.nearest == result.key());
    assert_contains(why.diff.c_str(), "layers: 24 -> 32");
}
END_TEST

START_TEST(a_file_that_planning_read_is_a_condition) {
    Cache cache(scratch_directory());
    std::string path = std::string(scratch_directory()) + "/profile";
    plankey::PlanOptions options;
    options.condition = [](const std::string &name) { return plankey::digest_file(name); };
    options.record = [&] { return plankey::Conditions{{path, plankey::digest_file(path)}}; };
    auto run = [&] { return cache.plan(general(24), cut_in_two, options).result; };
    ck_assert(run().outcome() == PLANKEY_STORED && run().outcome() == PLANKEY_HIT);
    std::ofstream(path) << "measured";
    ck_assert(run().reason() == path + " changed" && run().outcome() == PLANKEY_HIT);
    path = "/dev/null";
    auto outcome = cache.plan(general(32), cut_in_two, options).result.outcome();
    ck_assert_int_eq(outcome, PLANKEY_UNCACHED);
}
END_TEST

START_TEST(files_and_pins_are_read_and_written) {
    const std::string folder = scratch_directory();
    Cache cache(folder + "/cache");
    Context context = Context::read(TESTS_SOURCE_DIR "/vectors/general.context.json");
    ck_assert(context.inputs()["dtype"].as<std::string>() == "bf16");
    ck_assert(context.budgets().size() == 4 && context.budgets().at("gpu1") == 80 * gib);

    cache.plan_pinned(folder + "/pin.json", general(24), cut_in_two).plan.write(folder + "/plan");
    auto [plan, result] = cache.plan_pinned(folder + "/pin.json", general(25), must_not_plan);
    ck_assert(result.outcome() == PLANKEY_PINNED && result.data() == plan.encode());
    ck_assert(result.reason().find("24 -> 25") != std::string::npos);
    ck_assert(plan.diff(Plan::read(folder + "/plan")).empty());
    plan.set_producer("another");
    ck_assert(!plan.diff(Plan::read(folder + "/pin.json")).empty());
    assert_throws(PLANKEY_UNFIT, "does not fit",
                  [&] { cache.plan_pinned(folder + "/pin.json", general(24, 1), must_not_plan); });
}
END_TEST

START_TEST(a_request_that_hits_builds_nothing) {
    Cache cache(scratch_directory());
    int built = 0;
    auto build = [&] {
        built++;
        return general(24);
    };
    ck_assert(cache.plan_by_request(general(0), build, cut_in_two).result.outcome() ==
              PLANKEY_STORED);
    plankey::Result again = cache.plan_by_request(general(0), build, must_not_plan).result;
    ck_assert(again.outcome() == PLANKEY_HIT && again.key() == general(24).key() && built == 1);
}
END_TEST

START_TEST(exceptions_cross_the_c_frames_and_nothing_is_stored) {
    Cache cache(scratch_directory());
    plankey::PlanOptions judge;
    judge.accept = [](const Plan &) -> bool { throw Surprise{3}; };
    auto build = []() -> Context { throw Surprise{2}; };
    auto compute = []() -> std::string { throw Surprise{4}; };
    ck_assert_int_eq(surprise_from([&] { cache.plan(general(1), must_not_plan); }), -1);
    ck_assert_int_eq(surprise_from([&] { cache.plan_by_request(general(0), build, cut_in_two); }),
                     2);
    ck_assert_int_eq(surprise_from([&] { cache.plan(general(1), cut_in_two, judge); }), 3);
    ck_assert_int_eq(surprise_from([&] { cache.get_or_compute(plankey::key(1), compute); }), 4);
    assert_throws(PLANKEY_INVALID, "not move or replace",
                  [&] { cache.plan(general(1), [](Plan &plan) { plan = Plan(); }); });

    judge.accept = [](const Plan &plan) { return plan.producer() != "tests"; };
    ck_assert_int_eq(cache.plan(general(1), cut_in_two, judge).result.status(), PLANKEY_UNFIT);
    auto hurried = [](Plan &plan) {
        cut_in_two(plan);
        return false;
    };
    ck_assert_int_eq(cache.plan(general(1), hurried).result.outcome(), PLANKEY_UNCACHED);
    ck_assert(!cache.get_plan(general(1)) && !cache.get_bytes(plankey::key(1)));
}
END_TEST

START_TEST(a_wait_ends_when_interrupted_returns_true_or_throws) {
    const char *folder = scratch_directory();
    plankey::BytesOptions options;
    auto wait = [&] {
        Cache(folder).get_or_compute(plankey::key(1), [] { return "inner"; }, options);
    };
    Cache(folder).get_or_compute(plankey::key(1), [&] {
        options.interrupted = [] { return true; };
        std::thread([&] { assert_throws(PLANKEY_INTERRUPTED, "", wait); }).join();
        options.interrupted = []() -> bool { throw Surprise{5}; };
        std::thread([&] { ck_assert_int_eq(surprise_from(wait), 5); }).join();
        return "outer";
    });
    ck_assert(Cache(folder).put_bytes(plankey::key(1), "late").data() == "outer");
}
END_TEST

START_TEST(bytes_are_cached_by_key) {
    const char *folder = scratch_directory();
    plankey::Key key = plankey::key(fields("lr", 0.01));
    ck_assert_int_eq(Cache(folder).put_bytes(key, "x\0y"s).outcome(), PLANKEY_STORED);
    ck_assert(Cache(folder).get_or_compute(key, [] { return ""s; }).data() == "x\0y"s);

    plankey::BytesOptions picky;
    picky.accept = [](std::string_view data) { return data.size() > 3; };
    plankey_cache_options off{};
    off.mode = PLANKEY_MODE_OFF;
    ck_assert(Cache(folder).get_bytes(key));
    ck_assert(!Cache(folder).get_bytes(key, picky) && !Cache(folder, off).get_bytes(key));
    assert_throws(PLANKEY_INVALID, "", [] { return Cache("nonsense://x"); });
}
END_TEST

START_TEST(a_table_context_has_the_key_of_its_source_form) {
    const plankey_shard whole = {{1000, 64}, {0, 0}, {256000, 0, 0}};
    Context context("mine", "1");
    context.set_topology({{80 * gib, 0, 0}}, 1, 1, "cuda");
    context.set_batch_size(512);
    context.reserve("half", fields("share", 0.5));
    context.set_available({{40 * gib, 0, 0}});
    context.add_constraint("users", fields("pooling", 2));
    context.add_table("users", {1000, 64});
    context.begin_search_space({"forward", "backward"});
    context.add_option("users", "table_wise", "fused");
    context.add_shard(whole, {0.25, 0.5});
    assert_throws(PLANKEY_INVALID, "one number for each", [&] { context.add_shard(whole, {1.0}); });

    auto memory = [](int64_t hbm) { return fields("hbm", hbm, "ddr", 0, "ssd", 0); };
    auto only = [](const Writer &item) { return std::tie(item); };
    Writer shard = fields("size", std::pair{1000, 64}, "offset", std::pair{0, 0}, "storage",
                          memory(256000), "perf", fields("forward", 0.25, "backward", 0.5));
    Writer option = fields("fqn", "users", "sharding_type", "table_wise", "compute_kernel", "fused",
                           "shards", only(shard));
    Writer topology = fields("world_size", 1, "local_world_size", 1, "intra_group_size", 1,
                             "compute_device", "cuda", "devices", only(memory(80 * gib)));
    Writer reservation = fields("policy", "half", "params", fields("share", 0.5), "available",
                                only(memory(40 * gib)));
    Writer source = fields("topology", topology, "batch_size", 512, "reservation", reservation,
                           "planner", fields("name", "mine", "version", "1"), "constraints",
                           fields("users", fields("pooling", 2)), "tables",
                           only(fields("fqn", "users", "shape", std::pair{1000, 64})),
                           "search_space", only(option));
    ck_assert(Context::decode(source.bytes()).key() == context.key());

    Context at_once = Context::decode(source.bytes());
    Context singly = Context::decode(source.bytes());
    at_once.add_option("users", "row_wise", "fused");
    singly.add_option("users", "row_wise", "fused");
    at_once.add_shards({{250, 64}, {0, 0}, {64000, 0, 0}}, {250}, 4, {});
    for (int64_t row = 0; row < 1000; row += 250) {
        singly.add_shard({{250, 64}, {row, 0}, {64000, 0, 0}}, {});
    }
    ck_assert(at_once.key() == singly.key() && !(singly.key() == context.key()));

    Plan mine;
    mine.add_table("users", 2, "table_wise", "fused", fields("load_factor", 0.2));
    mine.add_shard(0, whole);
    Cache cache(scratch_directory());
    ck_assert_int_eq(cache.put_plan(context, mine).outcome(), PLANKEY_STORED);
    Plan served = cache.plan(context, must_not_plan).plan;
    Plan::Table table = served.tables().at(0);
    ck_assert(table.fqn == "users" && table.dims == 2 && table.sharding_type == "table_wise");
    ck_assert(table.compute_kernel == "fused" && table.params["load_factor"].as<double>() == 0.2);
    ck_assert(table.shards.at(0).rank == 0 && table.shards.at(0).storage.hbm == 256000);
    ck_assert(served.params().bytes() == fields().bytes());
    served.set_params(fields("seed", 7));
    ck_assert_int_eq(served.params()["seed"].as<int>(), 7);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, objects_have_their_canonical_form_and_come_back);
    tcase_add_test(tests, a_value_of_another_shape_throws_with_its_place);
    tcase_add_test(tests, a_general_plan_is_stored_served_and_explained);
    tcase_add_test(tests, a_file_that_planning_read_is_a_condition);
    tcase_add_test(tests, files_and_pins_are_read_and_written);
    tcase_add_test(tests, a_request_that_hits_builds_nothing);
    tcase_add_test(tests, exceptions_cross_the_c_frames_and_nothing_is_stored);
    tcase_add_test(tests, a_wait_ends_when_interrupted_returns_true_or_throws);
    tcase_add_test(tests, bytes_are_cached_by_key);
    tcase_add_test(tests, a_table_context_has_the_key_of_its_source_form);
}
