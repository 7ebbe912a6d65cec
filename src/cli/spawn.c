#include "cli/spawn.h"

#include "cli/input.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

/* Returns 0 or an errno value. */
static int start(char **argv, int output, pid_t *child) {
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t ignored_here;
    sigemptyset(&ignored_here);
    sigaddset(&ignored_here, SIGPIPE);
    sigaddset(&ignored_here, SIGXFSZ);
    (void)signal(SIGCHLD, SIG_DFL); /* inherited as ignored, it would hide the exit status */

    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &ignored_here);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
    int code = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    if (code == 0) {
        code = posix_spawnp(child, argv[0], &actions, &attributes, argv, environ);
    }
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return code;
}

plankey_status pk_spawn_for_value(char **argv, pk_buffer *out) {
    int ends[2];
    pid_t child = 0;
    int outcome = 0;
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return pk_fail_errno(PLANKEY_FAILED, errno, "cannot make a pipe");
    }
    int code = start(argv, ends[1], &child);
    close(ends[1]);
    plankey_status status = code ? PLANKEY_FAILED : pk_read_stream(ends[0], out);
    close(ends[0]);
    while (code == 0 && waitpid(child, &outcome, 0) < 0) {
        code = errno == EINTR ? 0 : errno;
    }
    if (code) {
        return pk_fail_errno(PLANKEY_FAILED, code, "cannot run %.200s", argv[0]);
    }
    bool cut_off = status != PLANKEY_OK && WIFSIGNALED(outcome) && WTERMSIG(outcome) == SIGPIPE;
    if (outcome != 0 && !cut_off) {
        return pk_fail(PLANKEY_FAILED, "%.200s %s %d; nothing was stored", argv[0],
                       WIFEXITED(outcome) ? "exited with status" : "was ended by signal",
                       WIFEXITED(outcome) ? WEXITSTATUS(outcome) : WTERMSIG(outcome));
    }
    return pk_in_file("the command's output", status);
}
