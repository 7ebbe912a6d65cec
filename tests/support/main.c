/* The main function of every suite. A program with its own main does not link this. */
#include "support/files.h"
#include "support/suite.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* On a disk, these tests spend most of their time in fsync. The Python tests and the soak use one.
 */
static bool memory_has_room(void) {
    struct statvfs info;
    return access("/dev/shm", W_OK) == 0 && statvfs("/dev/shm", &info) == 0 &&
           (uint64_t)info.f_bavail * info.f_frsize >= UINT64_C(2) << 30;
}

int main(void) {
    static const char *const settings[] = {
        "PLANKEY_CACHE",   "PLANKEY_MODE",   "PLANKEY_LOCKS",      "PLANKEY_MAX_SIZE",
        "PLANKEY_TIMEOUT", "PLANKEY_SECRET", "PLANKEY_SECRET_FILE"};
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        unsetenv(settings[i]);
    }

    /* Open to all, since some tests go on as another user. */
    char in_memory[] = "/dev/shm/plankey-test-XXXXXX";
    char on_disk[] = "/tmp/plankey-test-XXXXXX";
    char *root = memory_has_room() ? in_memory : on_disk;
    if (!mkdtemp(root) || chmod(root, 0777) != 0 || setenv("TESTS_SCRATCH", root, 1) != 0) {
        return EXIT_FAILURE;
    }

    Suite *suite = suite_create(program_invocation_short_name);
    TCase *tests = tcase_create("all");
    tcase_set_timeout(tests, 120);
    add_tests(tests);
    suite_add_tcase(suite, tests);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    remove_tree(root);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
