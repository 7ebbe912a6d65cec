#include "store/redis/tls.h"

#include "base/error.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>

static int transport_write(BIO *bio, const char *data, size_t size, size_t *written) {
    *written = size;
    return pk_socket_send(BIO_get_data(bio), (pk_span){data, size}) == PLANKEY_OK;
}

static int transport_read(BIO *bio, char *data, size_t capacity, size_t *got) {
    return pk_socket_receive(BIO_get_data(bio), data, capacity, got) == PLANKEY_OK;
}

static long transport_control(BIO *bio, int command, long number, void *pointer) {
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

/* Reports OpenSSL's first error, and leaves none behind for the thread's other users of it. */
static plankey_status fail(plankey_status status, const char *action, const char *file) {
    unsigned long code = ERR_peek_error();
    const char *reason = ERR_reason_error_string(code);
    ERR_clear_error();
    if (ERR_SYSTEM_ERROR(code)) {
        return pk_fail_errno(status, ERR_GET_REASON(code), "%s%s", action, file);
    }
    return pk_fail(status, "%s%s: %s", action, file, reason ? reason : "unknown cause");
}

static plankey_status load_files(SSL_CTX *context, const pk_redis_settings *settings) {
    const char *ca = settings->ca_file;
    if (!(ca ? SSL_CTX_load_verify_file(context, ca) : SSL_CTX_set_default_verify_paths(context))) {
        return fail(PLANKEY_INVALID, "cannot load the authorities in ", ca ? ca : "the system");
    }
    if (!settings->cert_file) {
        return PLANKEY_OK;
    }
    /* An empty pass phrase, since OpenSSL would otherwise ask for one on the terminal. */
    static char no_phrase[] = "";
    SSL_CTX_set_default_passwd_cb_userdata(context, no_phrase);
    if (!SSL_CTX_use_certificate_chain_file(context, settings->cert_file)) {
        return fail(PLANKEY_INVALID, "cannot load the certificate in ", settings->cert_file);
    }
    const char *key = settings->key_file ? settings->key_file : settings->cert_file;
    if (!SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM)) {
        return fail(PLANKEY_INVALID, "cannot load the certificate's private key", "");
    }
    return PLANKEY_OK;
}

plankey_status pk_tls_init(pk_tls *self, const pk_redis_settings *settings) {
    ERR_clear_error();
    self->context = SSL_CTX_new(TLS_client_method());
    self->transport = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "plankey");
    if (!self->context || !self->transport ||
        !SSL_CTX_set_min_proto_version(self->context, TLS1_2_VERSION) ||
        !BIO_meth_set_write_ex(self->transport, transport_write) ||
        !BIO_meth_set_read_ex(self->transport, transport_read) ||
        !BIO_meth_set_ctrl(self->transport, transport_control)) {
        return fail(PLANKEY_FAILED, "cannot set up TLS", "");
    }
    SSL_CTX_set_verify(self->context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_read_ahead(self->context, 1);
    return load_files(self->context, settings);
}

void pk_tls_free(pk_tls *self) {
    SSL_CTX_free(self->context);
    BIO_meth_free(self->transport);
}

/* Before each call into a session, so that `outcome` can tell whether the socket failed. */
static void forget_errors(void) {
    ERR_clear_error();
    pk_error_format(NULL, "%s", "");
}

static plankey_status outcome(int result) {
    if (result > 0) {
        return PLANKEY_OK;
    }
    if (plankey_error_message()[0]) {
        ERR_clear_error();
        pk_error_prefix("TLS");
        return PLANKEY_STORE;
    }
    return ERR_peek_error() ? fail(PLANKEY_STORE, "TLS", "")
                            : pk_fail(PLANKEY_STORE, "TLS: the server closed the connection");
}

static bool expect_host(SSL *session, const char *host) {
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), host)) {
        return true;
    }
    SSL_set_hostflags(session, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return X509_VERIFY_PARAM_set1_host(SSL_get0_param(session), host, 0) &&
           SSL_set_tlsext_host_name(session, host);
}

plankey_status pk_tls_connect(const pk_tls *self, pk_socket *socket, const char *host,
                              pk_fault *fault, SSL **out) {
    SSL *session = *out = SSL_new(self->context);
    BIO *bio = session && expect_host(session, host) ? BIO_new(self->transport) : NULL;
    if (!bio) {
        return fail(PLANKEY_STORE, "cannot set up TLS", "");
    }
    BIO_set_data(bio, socket);
    BIO_set_init(bio, 1);
    SSL_set_bio(session, bio, bio);
    forget_errors();
    plankey_status status = outcome(SSL_connect(session));
    long verdict = SSL_get_verify_result(session);
    if (verdict != X509_V_OK) {
        *fault = PK_FAULT_LASTING;
        return pk_fail(PLANKEY_STORE, "the server's certificate is not trusted: %s",
                       X509_verify_cert_error_string(verdict));
    }
    return status;
}

plankey_status pk_tls_send(SSL *session, pk_span data) {
    size_t written = 0;
    forget_errors();
    return outcome(SSL_write_ex(session, data.data, data.size, &written));
}

plankey_status pk_tls_receive(SSL *session, void *data, size_t capacity, size_t *got) {
    forget_errors();
    return outcome(SSL_read_ex(session, data, capacity, got));
}
