/* Retries and pauses. Time is moved by editing the pause, not by waiting. */
#include "base/system.h"
#include "store/remote.h"
#include "support/suite.h"

typedef struct script {
    int failures; /* before it answers */
    pk_fault fault;
    int tries;
    double deadline;
} script;

static plankey_status play(void *user, pk_attempt *attempt) {
    script *self = user;
    ck_assert(self->tries == 0 || attempt->deadline == self->deadline);
    self->deadline = attempt->deadline;
    if (self->tries++ >= self->failures) {
        return PLANKEY_MISS;
    }
    attempt->fault = self->fault;
    return plankey_error_set(PLANKEY_STORE, "it broke");
}

static void end_pause(pk_remote *remote) {
    remote->resume_at = pk_clock() / 2;
}

START_TEST(retries_share_one_deadline) {
    pk_remote remote;
    assert_ok(pk_remote_init(&remote, "redis://host"));
    script flaky = {.failures = 2};
    assert_status(pk_remote_run(&remote, play, &flaky), PLANKEY_MISS);
    ck_assert_int_eq(flaky.tries, 3);
    assert_status(pk_remote_run(&remote, play, &(script){0}), PLANKEY_MISS);
}
END_TEST

static const struct {
    pk_fault fault;
    double timeout;
    int tries;
    bool pauses;
} kinds[] = {{PK_FAULT_PASSING, 60, 3, true},
             {PK_FAULT_PASSING, 0.001, 1, true},
             {PK_FAULT_LASTING, 60, 1, true},
             {PK_FAULT_REQUEST, 60, 1, false}};

START_TEST(each_kind_of_failure_has_its_tries_and_pause) {
    pk_remote remote;
    assert_ok(pk_remote_init(&remote, "redis://host"));
    remote.timeout = kinds[_i].timeout;
    script broken = {.failures = 99, .fault = kinds[_i].fault};
    script well = {0};
    assert_error(pk_remote_run(&remote, play, &broken), PLANKEY_STORE, "", "it broke");
    ck_assert_int_eq(broken.tries, kinds[_i].tries);
    if (kinds[_i].pauses) {
        assert_error(pk_remote_run(&remote, play, &well), PLANKEY_STORE, "",
                     "it broke (not tried again for ");
        ck_assert_int_eq(well.tries, 0);
    } else {
        assert_status(pk_remote_run(&remote, play, &well), PLANKEY_MISS);
    }
}
END_TEST

START_TEST(pauses_double_up_to_a_minute_and_end_with_an_answer) {
    static const double pauses[] = {1, 2, 4, 8, 16, 32, 60, 60};
    pk_remote remote;
    assert_ok(pk_remote_init(&remote, "redis://host"));
    for (size_t i = 0; i < PK_COUNT(pauses); i++) {
        script broken = {.failures = 1, .fault = PK_FAULT_LASTING};
        assert_status(pk_remote_run(&remote, play, &broken), PLANKEY_STORE);
        ck_assert_double_eq(remote.pause, pauses[i]);
        end_pause(&remote);
    }
    assert_status(pk_remote_run(&remote, play, &(script){0}), PLANKEY_MISS);
    ck_assert_double_eq(remote.pause, 0);
    assert_status(pk_remote_run(&remote, play, &(script){0}), PLANKEY_MISS);
}
END_TEST

static plankey_status call_meanwhile(void *remote, pk_attempt *attempt) {
    (void)attempt;
    assert_error(pk_remote_run(remote, play, &(script){0}), PLANKEY_STORE, "", "not tried again");
    return PLANKEY_OK;
}

START_TEST(one_caller_probes_after_a_pause) {
    pk_remote remote;
    assert_ok(pk_remote_init(&remote, "redis://host"));
    end_pause(&remote);
    assert_ok(pk_remote_run(&remote, call_meanwhile, &remote));
}
END_TEST

START_TEST(a_failure_names_its_store) {
    pk_remote remote;
    assert_ok(pk_remote_init(&remote, "redis://ann:hunter2@host:1/2?ttl=1d"));
    plankey_status status = plankey_error_set(PLANKEY_STORE, "it broke");
    assert_status(pk_remote_report(&remote, status), PLANKEY_STORE);
    ck_assert_str_eq(plankey_error_message(), "redis://host:1/2: it broke");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_failure_names_its_store);
    tcase_add_test(tests, retries_share_one_deadline);
    tcase_add_loop_test(tests, each_kind_of_failure_has_its_tries_and_pause, 0,
                        (int)PK_COUNT(kinds));
    tcase_add_test(tests, pauses_double_up_to_a_minute_and_end_with_an_answer);
    tcase_add_test(tests, one_caller_probes_after_a_pause);
}
