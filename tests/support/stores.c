#include "support/stores.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static plankey_status open_url(const char *url, pk_store *out) {
    pk_buffer location = {0};
    plankey_status status = pk_store_open(url, NULL, out, &location);
    pk_buffer_free(&location);
    return status;
}

pk_store open_store(double timeout, const char *format, ...) {
    char url[1024];
    pk_store store;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(url, sizeof url, format, arguments);
    va_end(arguments);
    assert_ok(open_url(url, &store));
    if (store.vtable->set_timeout) {
        store.vtable->set_timeout(store.self, timeout);
    }
    return store;
}

void close_store(pk_store store) {
    store.vtable->close(store.self);
}

plankey_status try_to_open(const char *url) {
    pk_store store;
    plankey_status status = open_url(url, &store);
    if (status == PLANKEY_OK) {
        close_store(store);
    }
    return status;
}

plankey_status put_text(pk_store store, const char *name, const char *text) {
    return store.vtable->put(store.self, name, text, strlen(text));
}

plankey_status probe(pk_store store, const char *name) {
    plankey_bytes *bytes = NULL;
    plankey_status status = store.vtable->get(store.self, name, PLANKEY_MAX_BYTES, false, &bytes);
    plankey_bytes_free(bytes);
    return status;
}

void assert_holds(pk_store store, const char *name, const char *text) {
    plankey_bytes *bytes = NULL;
    assert_ok(store.vtable->get(store.self, name, PLANKEY_MAX_BYTES, false, &bytes));
    ck_assert_msg(pk_span_equal(pk_bytes_span(bytes), pk_span_of(text)), "%s is not %s", name,
                  text);
    plankey_bytes_free(bytes);
}

pid_t start_child(int (*run)(void *user), void *user) {
    pid_t child = fork();
    if (child == 0) {
        _exit(run(user));
    }
    ck_assert_int_gt(child, 0);
    return child;
}

int finish_child(pid_t child) {
    int status = 0;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}
