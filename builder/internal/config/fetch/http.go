package fetch

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/coreos/ignition/v2/config/v3_5/types"
	"golang.org/x/net/http/httpproxy"
)

// Ignition retries for ever, which would hang a pipeline.
const (
	attempts             = 4
	firstPause           = 200 * time.Millisecond
	maxRedirects         = 10
	defaultHeaderTimeout = 10 * time.Second
	defaultTotalTimeout  = 5 * time.Minute
)

// Client downloads with the proxy, time-outs and authorities of one `ignition` section.
type Client struct {
	fetcher   *Fetcher
	transport *http.Transport
	total     time.Duration
}

// NewClient trusts the system's authorities. Close it after use.
func (f *Fetcher) NewClient(settings types.Ignition) *Client {
	wait := seconds(settings.Timeouts.HTTPResponseHeaders, defaultHeaderTimeout)
	proxy := proxyConfig(settings.Proxy).ProxyFunc()
	return &Client{
		fetcher: f,
		total:   seconds(settings.Timeouts.HTTPTotal, defaultTotalTimeout),
		transport: &http.Transport{
			Proxy:                 func(request *http.Request) (*url.URL, error) { return proxy(request.URL) },
			DialContext:           (&net.Dialer{Timeout: wait}).DialContext,
			TLSClientConfig:       &tls.Config{},
			TLSHandshakeTimeout:   wait,
			ResponseHeaderTimeout: wait,
			DisableCompression:    true,
		},
	}
}

// seconds keeps Ignition's meaning of 0, which is no limit.
func seconds(value *int, fallback time.Duration) time.Duration {
	if value == nil {
		return fallback
	}
	return time.Duration(max(*value, 0)) * time.Second
}

func proxyConfig(proxy types.Proxy) *httpproxy.Config {
	config := httpproxy.FromEnvironment()
	if proxy.HTTPProxy != nil || proxy.HTTPSProxy != nil {
		config = &httpproxy.Config{}
	}
	if proxy.HTTPProxy != nil {
		config.HTTPProxy, config.HTTPSProxy = *proxy.HTTPProxy, *proxy.HTTPProxy
	}
	if proxy.HTTPSProxy != nil {
		config.HTTPSProxy = *proxy.HTTPSProxy
	}
	for _, host := range proxy.NoProxy {
		config.NoProxy += "," + string(host)
	}
	return config
}

// Trust adds a bundle of authorities. It may not run beside Get.
func (c *Client) Trust(bundle []byte) error {
	c.transport = c.transport.Clone()
	config := c.transport.TLSClientConfig
	if config.RootCAs != nil {
		config.RootCAs = config.RootCAs.Clone()
	} else if config.RootCAs, _ = x509.SystemCertPool(); config.RootCAs == nil {
		config.RootCAs = x509.NewCertPool()
	}
	if !config.RootCAs.AppendCertsFromPEM(bundle) {
		return errors.New("the bundle holds no certificate; give it in PEM form")
	}
	return nil
}

// Close ends idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Redact returns a URL without its password and query, which often hold secrets.
func Redact(source string) string {
	parsed, err := url.Parse(strings.TrimSpace(source))
	if err != nil {
		return "the URL"
	}
	parsed.User, parsed.RawQuery = nil, ""
	return parsed.String()
}

// Get returns the contents of an http(s) resource, from the cache if it has a hash.
func (c *Client) Get(ctx context.Context, resource types.Resource) ([]byte, error) {
	cache := c.fetcher.Cache
	if cache == nil || resource.Verification.Hash == nil {
		return c.download(ctx, resource)
	}
	hash := strings.ToLower(*resource.Verification.Hash)
	if kept := cache.Get(hash, MaxSourceBytes); kept != nil {
		if _, err := c.fetcher.Unpack(kept, types.Resource{Verification: resource.Verification}); err == nil {
			return kept, c.fetcher.Spend(int64(len(kept)))
		}
	}
	data, err := c.download(ctx, resource)
	if err == nil {
		cache.Put(hash, data)
	}
	return data, err
}

func (c *Client) download(ctx context.Context, resource types.Resource) ([]byte, error) {
	name := Redact(*resource.Source)
	if c.fetcher.Offline {
		return nil, fmt.Errorf("%s %w", name, ErrOffline)
	}
	if c.total > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.total)
		defer cancel()
	}
	for attempt, pause := 1, firstPause; ; attempt, pause = attempt+1, 2*pause {
		data, again, err := c.try(ctx, resource)
		if err == nil {
			if err := c.fetcher.Spend(int64(len(data))); err != nil {
				return nil, err
			}
			return c.fetcher.Unpack(data, resource)
		}
		if again && attempt < attempts {
			select {
			case <-time.After(pause):
				continue
			case <-ctx.Done():
			}
		}
		return nil, fmt.Errorf("cannot fetch %s (attempt %d): %w; check the URL and the headers, and ignition's security, proxy and timeouts", name, attempt, err)
	}
}

// try makes one request, and says whether another might go better.
func (c *Client) try(ctx context.Context, resource types.Resource) (data []byte, again bool, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, *resource.Source, nil)
	if err != nil {
		return nil, false, errors.Unwrap(err)
	}
	request.Header.Set("User-Agent", "hostlayer")
	own := http.Header{}
	for _, header := range resource.HTTPHeaders {
		if header.Value != nil {
			own.Add(header.Name, *header.Value)
		}
	}
	for name, values := range own {
		request.Header[name] = values
	}
	request.Host = own.Get("Host")
	client := http.Client{Transport: c.transport, CheckRedirect: redirect}
	response, err := client.Do(request)
	if err != nil {
		_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
		// The outer error repeats the URL with its query.
		return nil, !untrusted, errors.Unwrap(err)
	}
	defer func() { _ = response.Body.Close() }()
	if code := response.StatusCode; code != http.StatusOK && code != http.StatusNoContent {
		again = code >= http.StatusInternalServerError || code == http.StatusTooManyRequests || code == http.StatusRequestTimeout
		return nil, again, fmt.Errorf("the server answered %d %s", code, http.StatusText(code))
	}
	if response.ContentLength > MaxSourceBytes {
		return nil, false, c.fetcher.Spend(response.ContentLength)
	}
	data, err = io.ReadAll(io.LimitReader(response.Body, MaxSourceBytes+1))
	return data, true, err
}

// redirect drops a config's headers as Ignition does, since they often hold credentials.
func redirect(request *http.Request, earlier []*http.Request) error {
	if len(earlier) >= maxRedirects {
		return fmt.Errorf("more than %d redirects", maxRedirects)
	}
	request.Header = http.Header{"User-Agent": {"hostlayer"}}
	return nil
}
