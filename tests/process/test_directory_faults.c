/* The directory store on a file system that misbehaves as NFS and Lustre may: each fault at each
 * call. The linker sends the library's calls through the wrappers here (see tests/CMakeLists.txt).
 */
#include "cache/objects.h"
#include "support/files.h"
#include "support/suite.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

typedef enum manner {
    ONCE,       /* one call fails and does nothing */
    FROM_THEN,  /* so does every later call of that function */
    REPLY_LOST, /* one call does its work and reports a failure */
    SHORT,      /* from then on, reads and writes move a few bytes at a time */
    NO_LOCKS,   /* from then on, flock succeeds for everyone */
} manner;

typedef struct fault {
    manner manner;
    int code;
} fault;

static const fault faults[] = {
    {ONCE, EIO},          {ONCE, ENOSPC},       {ONCE, ESTALE},      {ONCE, ENOENT},
    {ONCE, EINTR},        {ONCE, EMFILE},       {ONCE, ENOLCK},      {ONCE, EEXIST},
    {FROM_THEN, EIO},     {FROM_THEN, EDQUOT},  {FROM_THEN, ESTALE}, {FROM_THEN, ENOENT},
    {FROM_THEN, ENOSYS},  {FROM_THEN, ENOLCK},  {FROM_THEN, EROFS},  {FROM_THEN, EACCES},
    {FROM_THEN, EPERM},   {FROM_THEN, EINVAL},  {REPLY_LOST, EIO},   {REPLY_LOST, EEXIST},
    {REPLY_LOST, ENOENT}, {REPLY_LOST, ESTALE}, {SHORT, 0},          {ONCE, EBUSY},
    {REPLY_LOST, EBUSY},  {NO_LOCKS, 0},
};

static struct {
    bool armed;
    fault fault;
    long at;            /* which call is the first to meet it */
    long calls;         /* so far */
    const char *victim; /* the function of that call, once it has come; or set ahead */
    char seen[256];     /* the names of all functions that were called */
} plan;

static bool strikes(const char *function) {
    if (!plan.armed) {
        return false;
    }
    if (!strstr(plan.seen, function)) {
        stpcpy(plan.seen + strlen(plan.seen), function);
    }
    bool first = plan.calls++ == plan.at;
    plan.victim = first ? function : plan.victim;
    if (plan.calls > 100000) {
        plan.armed = false;
        ck_abort_msg("it loops on %s", function);
    }
    return plan.fault.code && (first || (plan.fault.manner == FROM_THEN && plan.victim &&
                                         strcmp(plan.victim, function) == 0));
}

static bool lasting(manner wanted) {
    return plan.armed && plan.victim && plan.fault.manner == wanted;
}

#define DECLARE(type, name, parameters)                                                            \
    type real_##name parameters __asm__("__real_" #name);                                          \
    type faulty_##name parameters __asm__("__wrap_" #name)

/* For a call that returns -1 when it fails. */
#define WRAP(type, name, parameters, call)                                                         \
    DECLARE(type, name, parameters);                                                               \
    type faulty_##name parameters {                                                                \
        bool struck = strikes("<" #name ">");                                                      \
        type result = !struck || plan.fault.manner == REPLY_LOST ? (call) : -1;                    \
        errno = struck ? plan.fault.code : errno;                                                  \
        return struck ? -1 : result;                                                               \
    }

static size_t portion(size_t size) {
    return lasting(SHORT) && size > 97 ? 97 : size;
}

/* As on BeeGFS and AFS, a link works only within a folder. */
static bool in_one_folder(const char *from, const char *to) {
    size_t size = (size_t)(strrchr(to, '/') - to);
    return strrchr(from, '/') == from + size && strncmp(from, to, size) == 0;
}

WRAP(int, link, (const char *from, const char *to),
     in_one_folder(from, to) ? real_link(from, to) : (errno = EXDEV, -1))
WRAP(int, unlink, (const char *path), real_unlink(path))
WRAP(int, mkdir, (const char *path, mode_t mode), real_mkdir(path, mode))
WRAP(int, renameat2, (int a, const char *from, int b, const char *to, unsigned flags),
     real_renameat2(a, from, b, to, flags))
WRAP(int, stat64, (const char *path, struct stat *info), real_stat64(path, info))
WRAP(int, lstat64, (const char *path, struct stat *info), real_lstat64(path, info))
WRAP(int, fstat64, (int fd, struct stat *info), real_fstat64(fd, info))
WRAP(int, fstatat64, (int fd, const char *path, struct stat *info, int flags),
     real_fstatat64(fd, path, info, flags))
WRAP(int, utimensat, (int fd, const char *path, const struct timespec *times, int flags),
     real_utimensat(fd, path, times, flags))
WRAP(int, flock, (int fd, int operation), lasting(NO_LOCKS) ? 0 : real_flock(fd, operation))
WRAP(ssize_t, read, (int fd, void *data, size_t size), real_read(fd, data, portion(size)))
WRAP(ssize_t, write, (int fd, const void *data, size_t size), real_write(fd, data, portion(size)))

DECLARE(int, open64, (const char *path, int flags, ...));
int faulty_open64(const char *path, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return strikes("<open64>") ? (errno = plan.fault.code, -1) : real_open64(path, flags, mode);
}

/* A failure that first shows at fsync or close means that earlier writes were lost. */
static int lose_writes(int fd) {
    return plan.fault.code == EINTR || plan.fault.code == EINVAL || plan.fault.code == ENOSYS
               ? 0
               : ftruncate(fd, 40);
}

DECLARE(int, fsync, (int fd));
int faulty_fsync(int fd) {
    return strikes("<fsync>") ? (lose_writes(fd), errno = plan.fault.code, -1) : 0;
}

DECLARE(int, close, (int fd));
int faulty_close(int fd) {
    return strikes("<close>") ? (lose_writes(fd), real_close(fd), errno = plan.fault.code, -1)
                              : real_close(fd);
}

DECLARE(DIR *, opendir, (const char *path));
DIR *faulty_opendir(const char *path) {
    return strikes("<opendir>") ? (errno = plan.fault.code, NULL) : real_opendir(path);
}

DECLARE(struct dirent *, readdir64, (DIR * folder));
struct dirent *faulty_readdir64(DIR *folder) {
    return strikes("<readdir64>") ? (errno = plan.fault.code, NULL) : real_readdir64(folder);
}

/* Pauses between tries would only slow the test; `strikes` catches a loop. */
DECLARE(int, nanosleep, (const struct timespec *span, struct timespec *left));
int faulty_nanosleep(const struct timespec *span, struct timespec *left) {
    (void)span, (void)left;
    return 0;
}

#define OLD_PLAN "the plan that was there before"
#define NEW_PLAN                                                                                   \
    "a plan that is long enough to be read and written in several pieces, which it is by now, or " \
    "will be by the end of this line"

static const plankey_key old_key = {{1}};
static const plankey_key new_key = {{2}};
static const plankey_key doomed_key = {{3}};

/* Check reports through calls that are wrapped too, so findings wait until the plan is disarmed. */
typedef struct findings {
    const char *wrong;
    plankey_outcome outcome; /* of the computation */
} findings;

static void expect(findings *found, bool met, const char *otherwise) {
    found->wrong = met || found->wrong ? found->wrong : otherwise;
}

static bool holds(const plankey_result *result, const char *text) {
    pk_span data = {(const char *)plankey_result_data(result), plankey_result_size(result)};
    return pk_span_equal(data, pk_span_of(text));
}

/* Returns whether it was a hit. */
static bool check_get(findings *found, plankey_cache *cache, const plankey_key *key,
                      const char *text) {
    plankey_result *result = NULL;
    plankey_status status = plankey_cache_get(cache, key, NULL, &result);
    expect(found,
           status == PLANKEY_OK ? holds(result, text)
                                : status == PLANKEY_MISS || status == PLANKEY_STORE,
           "get gave wrong bytes or a wrong status");
    plankey_result_free(result);
    return status == PLANKEY_OK;
}

static plankey_status compute(void *user, plankey_bytes **out) {
    (void)user;
    return plankey_bytes_new(NEW_PLAN, strlen(NEW_PLAN), out);
}

static findings work(plankey_cache *cache) {
    findings found = {0};
    plankey_result *result = NULL;
    check_get(&found, cache, &old_key, OLD_PLAN);

    plankey_status status = plankey_cache_put(cache, &old_key, "rival", 5, NULL, &result);
    expect(&found, status == PLANKEY_OK ? holds(result, OLD_PLAN) : status == PLANKEY_STORE,
           "a second writer won");
    plankey_result_free(result);

    status = plankey_cache_get_or_compute(cache, &new_key, compute, NULL, NULL, &result);
    expect(&found, status == PLANKEY_OK && holds(result, NEW_PLAN), "the caller got no plan");
    found.outcome = status == PLANKEY_OK ? plankey_result_outcome(result) : PLANKEY_UNCACHED;
    plankey_result_free(result);
    check_get(&found, cache, &new_key, NEW_PLAN);

    status = plankey_cache_remove(cache, &doomed_key);
    expect(&found, status == PLANKEY_OK || status == PLANKEY_MISS || status == PLANKEY_STORE,
           "remove gave a wrong status");
    status = plankey_cache_gc(cache, &(plankey_gc){.size = sizeof(plankey_gc)});
    expect(&found, status == PLANKEY_OK || status == PLANKEY_STORE, "gc gave a wrong status");
    return found;
}

/* Once the file system is well again. */
static void check_aftermath(findings *found, plankey_cache *cache) {
    pk_object object;
    expect(found, check_get(found, cache, &old_key, OLD_PLAN), "an old entry was lost");
    plankey_status status =
        pk_cache_read(cache, &(pk_place){.key = new_key}, PK_READ_WHOLE, &object);
    plankey_bytes_free(object.bytes);
    expect(found, status == PLANKEY_OK && object.state != PK_DAMAGED, "a torn entry was published");
    expect(found, object.state == PK_WHOLE || found->outcome == PLANKEY_UNCACHED,
           "an entry was reported as shared and is not there");
}

static int lowest_free_descriptor(void) {
    int fd = dup(STDERR_FILENO);
    close(fd);
    return fd;
}

static plankey_cache *prepare(const char *root) {
    plankey_cache *cache = NULL;
    char path[512];
    assert_ok(plankey_cache_open(root, NULL, &cache));
    assert_ok(plankey_cache_put(cache, &old_key, OLD_PLAN, strlen(OLD_PLAN), NULL, NULL));
    assert_ok(plankey_cache_put(cache, &doomed_key, "", 0, NULL, NULL));
    snprintf(path, sizeof path, "%s/%s", root,
             pk_name_object(cache->top_folder, &(pk_place){.key = old_key}).text);
    ck_assert_int_eq(utimensat(AT_FDCWD, path, (struct timespec[2]){{1, 0}, {1, 0}}, 0), 0);
    return cache;
}

/* Thousands of runs would spend a minute waiting on a disk's journal. */
static const char *quick_directory(void) {
    static char path[] = "/dev/shm/plankey-test-XXXXXX";
    return mkdtemp(path) ? path : scratch_directory();
}

/* With `victim`, that function fails throughout. */
static plankey_outcome run(const char *root, fault kind, long at, const char *victim) {
    int descriptor = lowest_free_descriptor();
    plankey_cache *cache = prepare(root);
    plan.fault = kind;
    plan.at = at;
    plan.calls = 0;
    plan.victim = victim;
    plan.armed = true;
    findings found = work(cache);
    plan.armed = false;
    check_aftermath(&found, cache);
    plankey_cache_close(cache);
    expect(&found, lowest_free_descriptor() == descriptor, "a descriptor leaked");
    ck_assert_msg(!found.wrong, "%s, with errno %d in manner %d at call %ld, %s", found.wrong,
                  kind.code, kind.manner, at, plan.victim);
    remove_tree(root);
    return found.outcome;
}

START_TEST(no_fault_at_any_call_gives_wrong_bytes_or_a_hang) {
    static const char *const reached[] = {"<open64>",    "<read>",    "<write>",     "<fsync>",
                                          "<close>",     "<link>",    "<unlink>",    "<fstat64>",
                                          "<utimensat>", "<opendir>", "<readdir64>", "<fstatat64>",
                                          "<flock>",     "<mkdir>"};
    const char *root = quick_directory();
    long at = 0;
    do {
        plankey_outcome outcome = run(root, faults[_i], at++, NULL);
        bool passing = faults[_i].manner != FROM_THEN &&
                       (faults[_i].code == EBUSY || faults[_i].code == ESTALE);
        ck_assert_msg(!passing || outcome == PLANKEY_STORED, "no second try at %s", plan.victim);
    } while (plan.victim);
    for (size_t i = 0; i < PK_COUNT(reached); i++) {
        assert_contains(plan.seen, reached[i]);
    }
}
END_TEST

static const struct {
    const char *function;
    int code;
} lacks[] = {{"<flock>", ENOSYS},    {"<flock>", ENOLCK}, {"<link>", EPERM},
             {"<fsync>", EINVAL},    {"<fsync>", ENOSYS}, {"<utimensat>", EPERM},
             {"<renameat2>", EINVAL}};

START_TEST(a_file_system_that_lacks_a_feature_still_stores) {
    fault kind = {FROM_THEN, lacks[_i].code};
    ck_assert_int_eq(run(scratch_directory(), kind, -1, lacks[_i].function), PLANKEY_STORED);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, no_fault_at_any_call_gives_wrong_bytes_or_a_hang, 0,
                        (int)PK_COUNT(faults));
    tcase_add_loop_test(tests, a_file_system_that_lacks_a_feature_still_stores, 0,
                        (int)PK_COUNT(lacks));
}
