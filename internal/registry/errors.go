package registry

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"strings"
	"syscall"

	"github.com/containers/image/v5/docker"
	"github.com/containers/image/v5/oci/layout"
	"github.com/containers/image/v5/storage"
	"github.com/docker/distribution/registry/api/errcode"

	"github.com/hostlayer/hostlayer/internal/errdefs"
)

// ErrWrongBytes is in the chain of an error about bytes that do not match their digest.
var ErrWrongBytes = errors.New("wrong bytes")

// These mark the errors for which the command line has advice.
var (
	ErrOffline           = errors.New("the network is forbidden")
	ErrAuthFile          = errors.New("the auth file cannot be read")
	ErrCertDir           = errors.New("the folder of certificates cannot be read")
	ErrCredentialHelper  = errors.New("the credential helper failed")
	ErrUnauthorized      = errors.New("the registry wants a login")
	ErrLoginRefused      = errors.New("the registry refuses a stored login")
	ErrPlainHTTP         = errors.New("the registry speaks plain http")
	ErrCertificate       = errors.New("the registry's certificate is not trusted")
	ErrPlatformNotListed = errors.New("no index lists the platform")
	ErrUnsigned          = errors.New("the image has no signature")
	ErrOtherName         = errors.New("the image is signed under another name")
	ErrWrongKey          = errors.New("no trusted key signed the image")
)

var errStalled = errors.New("the registry stalled")

// TryLaterError is a fault of the registry or the network that outlasted the retries.
type TryLaterError struct {
	Attempts int
	Err      error
}

func (e *TryLaterError) Error() string {
	return fmt.Sprintf("%v; gave up after %d attempts: try again later", e.Err, e.Attempts)
}

func (e *TryLaterError) Unwrap() error { return e.Err }

// IsUnreachable reports whether err is about a registry as a whole: it is down,
// or it refuses the login.
func IsUnreachable(err error) bool {
	if errors.Is(err, ErrWrongBytes) {
		return false
	}
	status := statusOf(err)
	return errors.As(err, new(*TryLaterError)) || status == http.StatusUnauthorized || status == http.StatusForbidden
}

// IsAbsent reports whether Open failed because there is no such image.
func IsAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, storage.ErrNoSuchImage) ||
		errors.As(err, new(layout.ImageNotFoundError)) || statusOf(err) == http.StatusNotFound
}

// mayPass reports whether another attempt could succeed.
func mayPass(err error) bool {
	if errors.As(err, new(*TryLaterError)) {
		return false
	}
	for _, passing := range []error{ErrWrongBytes, errStalled, docker.ErrTooManyRequests, io.EOF, io.ErrUnexpectedEOF, syscall.ECONNRESET, syscall.EPIPE} {
		if errors.Is(err, passing) {
			return true
		}
	}
	var (
		network *net.OpError
		timeout net.Error
	)
	if errors.As(err, &network) {
		// "remote error" is a TLS alert, such as a refused client certificate.
		return network.Op != "remote error"
	}
	if errors.As(err, &timeout) && timeout.Timeout() {
		return true
	}
	if status := statusOf(err); status != 0 {
		return status == http.StatusTooManyRequests || status == http.StatusRequestTimeout ||
			status >= http.StatusInternalServerError && status != http.StatusNotImplemented
	}
	// These have no exported type.
	text := err.Error()
	return strings.Contains(text, "http2: ") || strings.Contains(text, "stream error: ") || strings.Contains(text, "server closed idle connection")
}

// statusOf returns the HTTP status behind an error of the library, or 0.
func statusOf(err error) int {
	var (
		unexpected docker.UnexpectedHTTPStatusError
		coded      errcode.ErrorCoder
		several    sourceErrors
		status     int
	)
	switch {
	case err == nil:
		return 0
	case errors.As(err, &several):
		return statusOf(several.Unwrap())
	case errors.As(err, new(docker.ErrUnauthorizedForCredentials)):
		return http.StatusUnauthorized
	case errors.As(err, &unexpected):
		return unexpected.StatusCode
	case errors.As(err, &coded):
		// A code that the library does not know came with a 4xx, though it maps to 500.
		if coded.ErrorCode() == errcode.ErrorCodeUnknown {
			// Harbor and Red Hat's registry have codes of their own for a 404, and only the message is left.
			if e, ok := errors.AsType[errcode.Error](err); ok && strings.Contains(strings.ToLower(e.Message), "not found") {
				return http.StatusNotFound
			}
			return http.StatusBadRequest
		}
		return coded.ErrorCode().Descriptor().HTTPStatusCode
	}
	// A 4xx whose body is not JSON has an unexported type.
	if _, rest, ok := strings.Cut(err.Error(), "StatusCode: "); ok {
		_, _ = fmt.Sscanf(rest, "%d", &status)
	}
	return status
}

// classify marks the failures that a user can fix.
func (o Options) classify(ref Ref, err error) error {
	switch status, text := statusOf(err), err.Error(); {
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		if file := o.loginFile(ref); file != "" {
			host, _, _ := strings.Cut(ref.Name, "/")
			return errdefs.Mark(ErrLoginRefused, fmt.Errorf("%w: %s refuses the login in %s", err, host, file))
		}
		return errdefs.Mark(ErrUnauthorized, err)
	case strings.Contains(text, "HTTP response to HTTPS client"):
		return errdefs.Mark(ErrPlainHTTP, err)
	case strings.Contains(text, http.StatusText(http.StatusProxyAuthRequired)):
		return fmt.Errorf("%w: put the proxy's login in HTTPS_PROXY, as http://USER:PASSWORD@HOST:PORT", err)
	case strings.Contains(text, "certificate has expired or is not yet valid"):
		return fmt.Errorf("%w: if this machine's clock is wrong, set it; if not, the server needs a new certificate", err)
	case strings.Contains(text, "x509: "):
		return errdefs.Mark(ErrCertificate, err)
	}
	return err
}
