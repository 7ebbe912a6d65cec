/* plankey for C++17, header only.
 *
 * Each class owns a C object and follows the rules of the C calls that have its methods' names.
 * get() gives that object, for the calls that have no method here. A failure throws plankey::Error.
 * What a callback throws ends the call, stores nothing, and is thrown again to the caller.
 */
#ifndef PLANKEY_PLANKEY_HPP
#define PLANKEY_PLANKEY_HPP

#include <plankey/plankey.h>
#include <plankey/value.hpp>

#include <array>
#include <exception>
#include <functional>
#include <map>

namespace plankey {

/* Everything that a plan depends on. context.h describes each method's arguments. */
class Context : public detail::Handle<plankey_context, plankey_context_free> {
  public:
    /* `planner` and `version` name the planner, and `settings` is a map of whatever else steers
     * it. */
    Context(const Text &planner, const Text &version, const Any &settings = {})
        : Handle(create(plankey_context_new)) {
        plankey_context_set_planner(get(), planner, version, settings);
    }

    /* Reads a context from its source form or its canonical bytes. */
    static Context decode(std::string_view msgpack) {
        return Context(create(plankey_context_decode, msgpack.data(), msgpack.size()));
    }

    static Context read(const Text &path) {
        return Context(create(plankey_context_read, path));
    }

    /* Returns the key that its plans are stored under. Throws the first error in building it. */
    Key key() {
        Key out{};
        check(plankey_context_key(get(), &out));
        return out;
    }

    /* General contexts. */

    void set_inputs(const Any &inputs) {
        plankey_context_set_inputs(get(), inputs);
    }
    void set_budget(const Text &name, int64_t bytes) {
        plankey_context_set_budget(get(), name, bytes);
    }

    /* Throws unless this is a general context. */
    Value inputs() const {
        size_t size = 0;
        const uint8_t *data = plankey_context_inputs(get(), &size);
        if (!data) {
            throw Error(PLANKEY_INVALID, "the context has no inputs");
        }
        return Value(detail::view(data, size));
    }
    std::map<std::string, int64_t> budgets() const {
        std::map<std::string, int64_t> all;
        while (const char *name = plankey_context_budget_name(get(), all.size())) {
            all.emplace(name, plankey_context_budget(get(), name));
        }
        return all;
    }

    /* Table contexts. `devices` and `available` have one item a rank. */

    void set_topology(const std::vector<plankey_memory> &devices, int64_t local_world_size,
                      int64_t intra_group_size, const Text &compute_device,
                      const Any &params = {}) {
        plankey_context_set_topology(get(), static_cast<int64_t>(devices.size()), local_world_size,
                                     intra_group_size, compute_device, devices.data(), params);
    }
    void set_batch_size(int64_t batch_size) {
        plankey_context_set_batch_size(get(), batch_size);
    }
    void set_available(const std::vector<plankey_memory> &available) {
        plankey_context_set_available(get(), available.data(), available.size());
    }
    void reserve(const Text &policy, const Any &params = {}) {
        plankey_context_reserve(get(), policy, params);
    }
    void add_constraint(const Text &table, const Any &constraint) {
        plankey_context_add_constraint(get(), table, constraint);
    }
    void add_table(const Text &fqn, const std::vector<int64_t> &shape) {
        plankey_context_add_table(get(), fqn, shape.data(), shape.size());
    }
    void begin_search_space(const std::vector<std::string> &perf_names) {
        const std::vector<Text> texts(perf_names.begin(), perf_names.end());
        std::vector<const char *> names(texts.begin(), texts.end());
        plankey_context_begin_search_space(get(), names.data(), names.size());
        perf_count_ = names.size();
    }
    void add_option(const Text &fqn, const Text &sharding_type, const Text &compute_kernel,
                    const Any &params = {}) {
        plankey_context_add_option(get(), fqn, sharding_type, compute_kernel, params);
    }

    /* `perf` has one estimate for each of the `perf_names`. */
    void add_shard(const plankey_shard &shard, const std::vector<double> &perf) {
        plankey_context_add_shard(get(), &shard, estimates(perf));
    }
    /* `count` shards from `first` on, each with an offset that is `step` more than the last one's.
     * A step of {} gives replicas. */
    void add_shards(const plankey_shard &first, const std::array<int64_t, PLANKEY_MAX_DIMS> &step,
                    size_t count, const std::vector<double> &perf) {
        plankey_context_add_shards(get(), &first, step.data(), count, estimates(perf));
    }

  private:
    explicit Context(plankey_context *context) : Handle(context) {
    }
    const double *estimates(const std::vector<double> &perf) const {
        if (perf.size() != perf_count_) {
            throw Error(PLANKEY_INVALID, "a shard needs one number for each of the perf names");
        }
        return perf.data();
    }
    size_t perf_count_ = 0;
};

/* An argument that is a Context, named or temporary. Not const: using one keeps its key in it. */
struct ContextRef {
    ContextRef(Context &context) : object(context.get()) {
    }
    ContextRef(Context &&context) : object(context.get()) {
    }
    plankey_context *object;
};

/* A table plan or a general plan. plan.h describes each method's arguments. What is read from a
 * plan is a copy, which outlives it. */
class Plan : public detail::Handle<plankey_plan, plankey_plan_free> {
  public:
    struct Shard : plankey_shard {
        int64_t rank;
    };
    struct Table {
        std::string fqn;
        size_t dims;
        std::string sharding_type;
        std::string compute_kernel;
        Value params;
        std::vector<Shard> shards;
    };

    Plan() : Handle(create(plankey_plan_new)) {
    }

    /* Reads a plan from msgpack. encode() returns its canonical bytes. */
    static Plan decode(std::string_view msgpack) {
        return Plan(create(plankey_plan_decode, msgpack.data(), msgpack.size()));
    }
    std::string encode() const {
        plankey_bytes *bytes = nullptr;
        plankey::check(plankey_plan_encode(get(), &bytes));
        std::unique_ptr<plankey_bytes, void (*)(plankey_bytes *)> owner(bytes, plankey_bytes_free);
        return std::string(detail::view(plankey_bytes_data(bytes), plankey_bytes_size(bytes)));
    }

    /* The file may be a pin. */
    static Plan read(const Text &path) {
        return Plan(create(plankey_plan_read, path));
    }
    void write(const Text &path) const {
        plankey::check(plankey_plan_write(get(), path));
    }

    /* Returns the changes from this plan to `other`, a line each; "" if there are none. */
    std::string diff(const Plan &other) const {
        plankey_diff *changes = nullptr;
        plankey::check(plankey_diff_plans(get(), other.get(), &changes));
        std::unique_ptr<plankey_diff, void (*)(plankey_diff *)> owner(changes, plankey_diff_free);
        return plankey_diff_text(changes);
    }

    /* Throws PLANKEY_UNFIT, with the cause, unless the plan fits. */
    void check(const Context &limits) const {
        plankey::check(plankey_plan_check(get(), limits.get()));
    }
    void set_producer(const Text &producer) {
        plankey_plan_set_producer(get(), producer);
    }

    /* Returns "" if none was set. */
    std::string producer() const {
        const char *name = plankey_plan_producer(get());
        return name ? name : "";
    }

    /* General plans. */

    void set_value(const Any &value) {
        plankey_plan_set_value(get(), value);
    }
    void set_usage(const Text &name, int64_t bytes) {
        plankey_plan_set_usage(get(), name, bytes);
    }

    /* Throws unless this is a general plan. */
    Value value() const {
        size_t size = 0;
        const uint8_t *data = plankey_plan_value(get(), &size);
        if (!data) {
            throw Error(PLANKEY_INVALID, "the plan has no value");
        }
        return Value(detail::view(data, size));
    }

    /* Returns the bytes that the plan uses, by the name of their budget. */
    std::map<std::string, int64_t> usage() const {
        std::map<std::string, int64_t> all;
        for (size_t i = 0; i < plankey_plan_usage_count(get()); i++) {
            int64_t bytes = 0;
            const char *name = plankey_plan_usage(get(), i, &bytes);
            all.emplace(name, bytes);
        }
        return all;
    }

    /* Table plans. Absent params read as an empty map. */

    void set_params(const Any &params) {
        plankey_plan_set_params(get(), params);
    }
    void add_table(const Text &fqn, size_t dims, const Text &sharding_type,
                   const Text &compute_kernel, const Any &params = {}) {
        plankey_plan_add_table(get(), fqn, dims, sharding_type, compute_kernel, params);
    }
    void add_shard(int64_t rank, const plankey_shard &shard) {
        plankey_plan_add_shard(get(), rank, &shard);
    }
    Value params() const {
        return map_from(plankey_plan_params);
    }

    /* Returns every table with its shards, in the order in which they were added. */
    std::vector<Table> tables() const {
        std::vector<Table> all;
        for (size_t i = 0; i < plankey_plan_table_count(get()); i++) {
            std::vector<Shard> shards(plankey_plan_shard_count(get(), i));
            for (size_t j = 0; j < shards.size(); j++) {
                plankey_shard &box = shards[j];
                box = *plankey_plan_shard(get(), i, j, &shards[j].rank);
            }
            all.push_back({plankey_plan_table_fqn(get(), i), plankey_plan_table_dims(get(), i),
                           plankey_plan_table_sharding_type(get(), i),
                           plankey_plan_table_compute_kernel(get(), i),
                           map_from(plankey_plan_table_params, i), std::move(shards)});
        }
        return all;
    }

  private:
    friend class Cache;
    explicit Plan(plankey_plan *plan, bool owns = true) : Handle(plan, owns) {
    }
    template <class Read, class... Index> Value map_from(Read getter, Index... index) const {
        size_t size = 0;
        const uint8_t *data = getter(get(), index..., &size);
        return Value(size ? detail::view(data, size) : "\x80");
    }
};

/* What a call on a cache gave, and how. Each method is the plankey_result_ call of its name. */
class Result : public detail::Handle<plankey_result, plankey_result_free> {
  public:
    /* The payload, borrowed from the result. */
    std::string_view data() const & {
        return detail::view(plankey_result_data(get()), plankey_result_size(get()));
    }
    std::string data() && {
        return std::string(data());
    }
    plankey_outcome outcome() const {
        return plankey_result_outcome(get());
    }
    plankey_status status() const {
        return plankey_result_status(get());
    }
    Key key() const {
        return {*plankey_result_key(get())};
    }
    std::string reason() const {
        return plankey_result_reason(get());
    }
    double seconds() const {
        return plankey_result_seconds(get());
    }

  private:
    friend class Cache;
    explicit Result(plankey_result *result) : Handle(result) {
    }
};

/* A plan, and how the call came by it. A fresh plan that fails its check is returned too, and
 * result.status() is then PLANKEY_UNFIT. */
struct Planned {
    Plan plan;
    Result result;
};

/* Why a context hits or misses: see explain.h. */
struct Explanation {
    plankey_finding finding;
    std::string summary;
    std::optional<Key> nearest; /* these two only with PLANKEY_FINDING_DIFFERS */
    std::string diff;
};

/* The digests of conditions by their names; see conditions.h. */
using Conditions = std::map<std::string, Key>;

/* These throw for what has no digest. Inside a callback for conditions, such an Error, with the
 * status PLANKEY_UNFIT, means that the condition differs, or that nothing is stored. */
inline Key digest_file(const Text &path) {
    Key out{};
    check(plankey_digest_file(path, &out));
    return out;
}
inline Key digest_folder(const Text &path) {
    Key out{};
    check(plankey_digest_folder(path, &out));
    return out;
}

/* The fields of plankey_call_options, in cache.h. `accept` returns false to refuse a payload,
 * stored or fresh. `interrupted` returns true to end a wait. `condition` returns nothing for a name
 * that it cannot work out. */
template <class Payload> struct CallOptions {
    std::function<bool(const Payload &)> accept;
    std::function<bool()> interrupted;
    double wait_seconds = 0;
    std::string label;
    double compute_seconds = 0;
    double explain_seconds = 0;
    bool strict = false;
    std::function<std::optional<Key>(const std::string &name)> condition;
    std::function<Conditions()> record;
    std::function<Conditions()> record_request;
};
using PlanOptions = CallOptions<Plan>;
using BytesOptions = CallOptions<std::string_view>;

namespace detail {

/* One call into C. An exception must not pass through C code, so one that a callback throws is kept
 * here until finish() throws it again. */
template <class Payload> class Call {
  public:
    explicit Call(const CallOptions<Payload> &given) : given_(given), label_(given.label) {
        options_.size = sizeof options_;
        options_.accept = given.accept ? accept : nullptr;
        options_.interrupted = given.interrupted ? interrupted : nullptr;
        options_.user = this;
        options_.wait_seconds = given.wait_seconds;
        options_.label = given.label.empty() ? nullptr : static_cast<const char *>(label_);
        options_.compute_seconds = given.compute_seconds;
        options_.explain_seconds = given.explain_seconds;
        options_.strict = given.strict;
        options_.condition = given.condition ? condition : nullptr;
        options_.record = given.record ? record<&CallOptions<Payload>::record> : nullptr;
        options_.record_request =
            given.record_request ? record<&CallOptions<Payload>::record_request> : nullptr;
    }
    Call(const Call &) = delete;
    Call &operator=(const Call &) = delete;

    const plankey_call_options *options() const noexcept {
        return &options_;
    }

    /* Runs a callback, unless an earlier one threw. One that returns false gives PLANKEY_UNFIT. */
    template <class Callback> plankey_status guard(Callback callback) noexcept {
        try {
            if (!thrown_) {
                return callback() ? PLANKEY_OK
                                  : plankey_error_set(PLANKEY_UNFIT, "the caller refused it");
            }
        } catch (...) {
            thrown_ = std::current_exception();
        }
        return plankey_error_set(PLANKEY_FAILED, "a callback threw an exception");
    }

    void finish(plankey_status status) const {
        if (thrown_) {
            std::rethrow_exception(thrown_);
        }
        check(status);
    }

  private:
    static plankey_status accept(void *user, const uint8_t *data, size_t size) noexcept {
        auto *self = static_cast<Call *>(user);
        return self->guard([&] {
            if constexpr (std::is_same_v<Payload, Plan>) {
                return self->given_.accept(Plan::decode(view(data, size)));
            } else {
                return self->given_.accept(view(data, size));
            }
        });
    }
    static bool interrupted(void *user) noexcept {
        auto *self = static_cast<Call *>(user);
        return self->guard([&] { return !self->given_.interrupted(); }) != PLANKEY_OK;
    }

    /* Runs a callback for conditions, which returns its status. */
    template <class Callback> plankey_status answer(Callback callback) noexcept {
        plankey_status status = PLANKEY_OK;
        plankey_status guarded = guard([&] {
            try {
                status = callback();
            } catch (const Error &error) {
                if (error.status() != PLANKEY_UNFIT) {
                    throw;
                }
                status = plankey_error_set(PLANKEY_UNFIT, error.what());
            }
            return true;
        });
        return guarded == PLANKEY_OK ? status : guarded;
    }
    static plankey_status condition(void *user, const char *name, plankey_key *digest) noexcept {
        auto *self = static_cast<Call *>(user);
        return self->answer([&] {
            std::optional<Key> found = self->given_.condition(name);
            *digest = found.value_or(Key{});
            return found ? PLANKEY_OK : PLANKEY_MISS;
        });
    }
    template <auto member>
    static plankey_status record(void *user, plankey_conditions *out) noexcept {
        auto *self = static_cast<Call *>(user);
        return self->answer([&] {
            for (const auto &[name, digest] : (self->given_.*member)()) {
                check(plankey_conditions_add(out, Text(name), &digest));
            }
            return PLANKEY_OK;
        });
    }

    const CallOptions<Payload> &given_;
    Text label_;
    plankey_call_options options_{};
    std::exception_ptr thrown_;
};

} // namespace detail

/* Many threads may use one Cache at once. */
class Cache : public detail::Handle<plankey_cache, plankey_cache_close> {
  public:
    /* Opens the cache that the variable PLANKEY_CACHE names, or else the one in the user's cache
     * folder. */
    Cache() : Handle(create(plankey_cache_open, nullptr, nullptr)) {
    }

    /* Opens the cache at `url`, a folder or a store's address. `options.size` is set for you. */
    explicit Cache(const Text &url, plankey_cache_options options = {})
        : Handle(open(url, options)) {
    }

    /* Returns a stored plan that fits, or calls `planner(Plan &)` to fill an empty one. A planner
     * returns nothing; or a bool, with false for a plan that must not be cached. */
    template <class Planner>
    Planned plan(ContextRef context, Planner &&planner, const PlanOptions &options = {}) const {
        return run(nullptr, [&] { return context.object; }, planner, options);
    }

    /* The same, with the pin in the file `path`: see plankey_pin_run. */
    template <class Planner>
    Planned plan_pinned(const Text &path, ContextRef context, Planner &&planner,
                        const PlanOptions &options = {}) const {
        return run(nullptr, [&] { return context.object; }, planner, options, path);
    }

    /* The same for a context that is slow to make: `build()` returns it, and runs only if the cheap
     * `request` misses. Equal requests must mean equal contexts. */
    template <class Build, class Planner>
    Planned plan_by_request(ContextRef request, Build &&build, Planner &&planner,
                            const PlanOptions &options = {}) const {
        std::optional<Context> context;
        return run(
            request.object, [&] { return context.emplace(build()).get(); }, planner, options);
    }

    /* Returns a stored plan that fits `context`, or nothing on a miss. */
    std::optional<Planned> get_plan(ContextRef context, const PlanOptions &options = {}) const {
        detail::Call call(options);
        plankey_plan *plan = nullptr;
        plankey_result *result = nullptr;
        auto status = plankey_planner_get(get(), context.object, call.options(), &plan, &result);
        return found(call, status, Planned{Plan(plan), Result(result)});
    }

    /* Checks `plan` against `context` and stores it. The result says whether it is now the shared
     * one. */
    Result put_plan(ContextRef context, const Plan &plan, const PlanOptions &options = {}) const {
        detail::Call call(options);
        plankey_result *out = nullptr;
        auto status = plankey_planner_put(get(), context.object, plan.get(), call.options(), &out);
        return finished(call, status, Result(out));
    }

    /* Says whether `context` would hit, and if not, why. */
    Explanation explain(ContextRef context, const PlanOptions &options = {}) const {
        detail::Call call(options);
        plankey_explanation *why = nullptr;
        auto status = plankey_explain(get(), context.object, call.options(), &why);
        std::unique_ptr<plankey_explanation, void (*)(plankey_explanation *)> owner(
            why, plankey_explanation_free);
        call.finish(status);
        Explanation out{plankey_explanation_finding(why), plankey_explanation_summary(why), {}, {}};
        if (out.finding == PLANKEY_FINDING_DIFFERS) {
            out.nearest = Key{*plankey_explanation_nearest(why)};
            out.diff = plankey_diff_text(plankey_explanation_diff(why));
        }
        return out;
    }

    /* Returns the bytes stored under `key`, or nothing on a miss. */
    std::optional<Result> get_bytes(const Key &key, const BytesOptions &options = {}) const {
        detail::Call call(options);
        plankey_result *out = nullptr;
        auto status = plankey_cache_get(get(), &key, call.options(), &out);
        return found(call, status, Result(out));
    }

    /* Stores `data` under `key`. The result says whether these are now the shared bytes. */
    Result put_bytes(const Key &key, std::string_view data,
                     const BytesOptions &options = {}) const {
        detail::Call call(options);
        plankey_result *out = nullptr;
        auto status =
            plankey_cache_put(get(), &key, data.data(), data.size(), call.options(), &out);
        return finished(call, status, Result(out));
    }

    /* Returns the bytes stored under `key`. On a miss it calls `compute()`, which returns them as a
     * string, and stores them. */
    template <class Compute>
    Result get_or_compute(const Key &key, Compute &&compute,
                          const BytesOptions &options = {}) const {
        detail::Call call(options);
        auto fill = [&](plankey_bytes **bytes) {
            return call.guard([&] {
                const auto &computed = compute();
                std::string_view data = computed;
                check(plankey_bytes_new(data.data(), data.size(), bytes));
                return true;
            });
        };
        auto callback = [](void *user, plankey_bytes **bytes) {
            return (*static_cast<decltype(fill) *>(user))(bytes);
        };
        plankey_result *out = nullptr;
        auto status =
            plankey_cache_get_or_compute(get(), &key, callback, &fill, call.options(), &out);
        return finished(call, status, Result(out));
    }

  private:
    static plankey_cache *open(const char *url, plankey_cache_options options) {
        options.size = sizeof options;
        return create(plankey_cache_open, url, &options);
    }

    /* These two throw if the call failed, and otherwise return `given`. That already owns what the
     * C call returned, so nothing leaks. For found(), a miss is no failure and gives nothing. */
    template <class Call, class T> static T finished(Call &call, plankey_status status, T given) {
        call.finish(status);
        return given;
    }
    template <class Call, class T>
    static std::optional<T> found(Call &call, plankey_status status, T given) {
        call.finish(status == PLANKEY_MISS ? PLANKEY_OK : status);
        return status == PLANKEY_MISS ? std::nullopt : std::optional<T>(std::move(given));
    }

    template <class Planner> static bool fill_plan(Planner &planner, plankey_plan *empty) {
        using Returned = std::invoke_result_t<Planner &, Plan &>;
        static_assert(std::is_void_v<Returned> || std::is_same_v<Returned, bool>,
                      "a planner fills the plan that it is given, and returns void or bool");
        Plan lent(empty, false);
        bool cacheable = true;
        if constexpr (std::is_void_v<Returned>) {
            planner(lent);
        } else {
            cacheable = planner(lent);
        }
        if (lent.get() != empty) {
            throw Error(PLANKEY_INVALID, "a planner must fill its plan, not move or replace it");
        }
        return cacheable;
    }

    template <class Build, class Planner>
    Planned run(plankey_context *request, Build build, Planner &planner, const PlanOptions &options,
                const char *pin = nullptr) const {
        struct Job {
            detail::Call<Plan> call;
            Build &build;
            Planner &planner;
        } job{detail::Call(options), build, planner};
        auto on_build = [](void *user, plankey_context **context) {
            auto &self = *static_cast<Job *>(user);
            return self.call.guard([&] {
                *context = self.build();
                return true;
            });
        };
        auto on_plan = [](void *user, plankey_plan *plan) {
            auto &self = *static_cast<Job *>(user);
            return self.call.guard([&] { return fill_plan(self.planner, plan); });
        };
        plankey_plan *plan = nullptr;
        plankey_result *result = nullptr;
        auto status = pin ? plankey_pin_run(pin, get(), build(), on_plan, &job, job.call.options(),
                                            &plan, &result)
                          : plankey_planner_run_request(get(), request, on_build, on_plan, &job,
                                                        job.call.options(), &plan, &result);
        return finished(job.call, status, Planned{Plan(plan), Result(result)});
    }
};

} // namespace plankey

#endif
