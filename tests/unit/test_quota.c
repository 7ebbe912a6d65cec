#include "base/quota.h"
#include "support/files.h"
#include "support/suite.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define V2 "30 24 0:26 / two rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
#define V1(top) "31 24 0:27 " top " one rw - cgroup cgroup rw,cpu,cpuacct\n"

static const struct {
    const char *groups, *mounts;
    size_t cpus;
} cases[] = {
    {"0::/\n", V2, SIZE_MAX},
    {"0::/job\n", V2, 3},
    {"0::/job/step\n", V2, 3},
    {"0::/job/gone\n", "24 1 8:1 / / rw - ext4 /dev/root rw\n" V2, 3},
    {"5:memory:/\n4:cpuacct,cpu:/job\n0::/\n", V2 V1("/"), 2},
    {"4:cpuset:/job\n3:cpu:/\n", V1("/"), SIZE_MAX},
    {"4:cpu,cpuacct:/docker/abc/job\n", V1("/docker/abc"), 2},
    {"4:cpu:/job\n", V1("/docker/abc"), SIZE_MAX},
    {"0::/job\n", "", SIZE_MAX},
    {"\n:\nnonsense", "x - cgroup2 \n", SIZE_MAX},
};

static void put(const char *path, const char *text) {
    write_file(path, text, strlen(text));
}

START_TEST(finds_the_quota_wherever_it_is_set) {
    char root[] = "/tmp/plankey-quota-XXXXXX";
    const char *folders[] = {"one", "one/job", "two", "two/job", "two/job/step"};
    ck_assert(mkdtemp(root) && chdir(root) == 0);
    for (size_t i = 0; i < PK_COUNT(folders); i++) {
        ck_assert_int_eq(mkdir(folders[i], 0700), 0);
    }
    put("one/cpu.cfs_quota_us", "-1\n");
    put("one/cpu.cfs_period_us", "100000\n");
    put("one/job/cpu.cfs_quota_us", "100000\n");
    put("one/job/cpu.cfs_period_us", "50000\n");
    put("two/job/cpu.max", "250000 100000\n");
    put("two/job/step/cpu.max", "max 100000\n");
    put("cgroup", cases[_i].groups);
    put("mountinfo", cases[_i].mounts);
    ck_assert_uint_eq(pk_cpu_quota("."), cases[_i].cpus);
    ck_assert_int_eq(chdir("/"), 0);
    remove_tree(root);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, finds_the_quota_wherever_it_is_set, 0, (int)PK_COUNT(cases));
}
