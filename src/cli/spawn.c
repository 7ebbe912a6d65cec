#include "cli/spawn.h"

#include "base/system.h"
#include "json/file.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

static const int stop_signals[] = {SIGTERM, SIGHUP, SIGINT};

static volatile sig_atomic_t running; /* the program's process id, or 0 */
static volatile sig_atomic_t deferred;

static void pass_on(int number, siginfo_t *info, void *context) {
    int saved = errno;
    (void)context;
    deferred = number;
    /* The terminal has sent its Ctrl-C to the program too. */
    if (running && !(number == SIGINT && info->si_code == SI_KERNEL)) {
        kill(running, number);
    }
    errno = saved;
}

/* A signal that was ignored, as under nohup, stays ignored. */
static void catch_stop_signals(struct sigaction *before) {
    struct sigaction action = {.sa_sigaction = pass_on, .sa_flags = SA_SIGINFO};
    for (size_t i = 0; i < PK_COUNT(stop_signals); i++) {
        sigaction(stop_signals[i], NULL, &before[i]);
        if (before[i].sa_handler != SIG_IGN) {
            sigaction(stop_signals[i], &action, NULL);
        }
    }
}

void pk_spawn_raise_deferred(void) {
    if (deferred) {
        (void)signal(deferred, SIG_DFL);
        (void)raise(deferred);
    }
}

/* These return 0 or an errno value. */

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

/* Appends what is in the pipe now. */
static int read_waiting(int pipe, pk_buffer *out, size_t *got) {
    int waiting = 0;
    *got = 0;
    if (ioctl(pipe, FIONREAD, &waiting) != 0) {
        return errno;
    }
    if (out->size + (size_t)waiting > PLANKEY_MAX_BYTES) {
        return EFBIG;
    }
    if (!pk_buffer_grow(out, (size_t)waiting + 1)) {
        return ENOMEM;
    }
    int code = pk_read_fully(pipe, out->data + out->size, (size_t)waiting, got);
    out->size += *got;
    return code;
}

/* The child is left to be collected, so that its id cannot yet pass to another process. */
static bool has_exited(pid_t child, int flags) {
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)child, &info, WEXITED | WNOWAIT | flags) == 0 ? info.si_pid != 0
                                                                             : errno != EINTR;
}

/* Reads until the pipe closes or the child exits: a daemon that it started may hold the pipe. */
static int read_output(int pipe, pid_t child, pk_buffer *out) {
    enum { CHECK_MS = 20 };
    for (;;) {
        struct pollfd wanted = {.fd = pipe, .events = POLLIN};
        size_t got = 0;
        bool ready = poll(&wanted, 1, CHECK_MS) > 0;
        bool exited = has_exited(child, WNOHANG);
        int code = read_waiting(pipe, out, &got);
        if (code || exited || (ready && !got)) {
            return code;
        }
    }
}

static plankey_status run(char **argv, pk_buffer *out) {
    int ends[2];
    pid_t child = 0;
    int outcome = 0;
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return pk_fail_errno(PLANKEY_FAILED, errno, "cannot make a pipe");
    }
    int code = start(argv, ends[1], &child);
    close(ends[1]);
    if (code) {
        close(ends[0]);
        return pk_fail_errno(PLANKEY_FAILED, code, "cannot run %.200s", argv[0]);
    }
    int early = deferred;
    running = child;
    if (early) {
        kill(child, early);
    }
    code = read_output(ends[0], child, out);
    close(ends[0]);
    while (!has_exited(child, 0)) {
    }
    running = 0;
    if (waitpid(child, &outcome, 0) < 0) {
        return pk_fail_errno(PLANKEY_FAILED, errno, "cannot run %.200s", argv[0]);
    }
    bool cut_off = code && WIFSIGNALED(outcome) && WTERMSIG(outcome) == SIGPIPE;
    if (outcome != 0 && !cut_off) {
        return pk_fail(PLANKEY_FAILED, "%.200s %s %d; nothing was stored", argv[0],
                       WIFEXITED(outcome) ? "exited with status" : "was ended by signal",
                       WIFEXITED(outcome) ? WEXITSTATUS(outcome) : WTERMSIG(outcome));
    }
    return pk_in_file("the command's output",
                      code ? pk_read_failure(code) : pk_file_to_msgpack(out, PK_FILE_ANY, true));
}

plankey_status pk_spawn_for_value(char **argv, pk_buffer *out) {
    struct sigaction before[PK_COUNT(stop_signals)];
    catch_stop_signals(before);
    plankey_status status = run(argv, out);
    for (size_t i = 0; i < PK_COUNT(stop_signals); i++) {
        sigaction(stop_signals[i], &before[i], NULL);
    }
    /* A program that stops cleanly may print the best plan that it has so far. */
    return deferred ? pk_fail(PLANKEY_INTERRUPTED, "stopped by signal %d; nothing was stored",
                              (int)deferred)
                    : status;
}
