package config_test

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/hostlayer/hostlayer/builder/internal/config"
	"github.com/hostlayer/hostlayer/builder/internal/config/fetch"
	"github.com/hostlayer/hostlayer/builder/internal/problem"
)

func remoteHandler() http.Handler {
	var calls atomic.Int32
	mux := http.NewServeMux()
	mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "token=", r.Header.Get("X-Token")) })
	mux.HandleFunc("/moved", func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/echo", http.StatusFound) })
	mux.HandleFunc("/stall", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	mux.HandleFunc("/flaky", func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprint(w, "up")
	})
	mux.HandleFunc("/child", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"ignition": {"version": "2.2.0"}, "storage": {"files": [{"path": "/a", "contents": {"source": "data:,child"}}]}}`)
	})
	mux.HandleFunc("/loop", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"ignition": {"version": "3.0.0", "config": {"merge": [{"source": "http://%s/loop"}]}}}`, r.Host)
	})
	return mux
}

func TestRemote(t *testing.T) {
	plain, secure := httptest.NewServer(remoteHandler()), httptest.NewTLSServer(remoteHandler())
	defer plain.Close()
	defer secure.Close()
	authority := base64URL(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}))
	with := func(settings, sections string) string { return ignition("a", "3.4.0, "+settings, sections) }
	withToken := func(url string) string {
		return v3("a", files(`{path: /a, contents: {source: "`+url+`", httpHeaders: [{name: X-Token, value: t}]}}`))
	}
	own := files(`{path: /a, mode: 0600, contents: {source: "data:,parent"}}, {path: /b}`)
	for _, c := range []struct{ name, input, want, problem string }{
		{"headers", withToken(plain.URL + "/echo"), `file /a "token=t"`, "warning*no hash*" + fetch.Hash([]byte("token=t"))},
		{"no headers after a redirect", withToken(plain.URL + "/moved"), `file /a "token="`, ""},
		{"retry", v3("a", sourced(plain.URL+"/flaky")), `file /a "up"`, ""},
		{"not found", v3("a", sourced(plain.URL+"/absent?secret")), "", "stdin:7: error*/absent (attempt 1)*404"},
		{"time-out", with("timeouts: {httpTotal: 1}", sourced(plain.URL+"/stall")), "", "error*deadline"},
		{"unknown authority", v3("a", sourced(secure.URL+"/echo")), "", "error*certificate"},
		{"authority of another config", with(`security: {tls: {certificateAuthorities: [{source: "`+authority+`"}]}}`, "") + v3("b", sourced(secure.URL+"/echo")), `file /a "token="`, ""},
		{"proxy", with(`proxy: {httpProxy: "`+plain.URL+`"}`, sourced("http://origin.invalid/echo")), `file /a "token="`, ""},
		{"merge", with(`config: {merge: [{source: "`+plain.URL+`/child"}]}`, own), `file /a 0600 "child"; file /b`, ""},
		{"2.x append", ignition("a", `2.2.0, config: {append: [{source: "`+plain.URL+`/child"}]}`, ""), `file /a "child"`, ""},
		{"replace", with(`config: {replace: {source: "`+plain.URL+`/child"}}`, own), `file /a "child"`, "warning*discards"},
		{"not a config", with(`config: {merge: [{source: "`+plain.URL+`/echo"}]}`, ""), "", "stdin:6: error*one Ignition config"},
		{"cycle", with(`config: {merge: [{source: "`+plain.URL+`/loop"}]}`, ""), "", "error*refers to itself"},
	} {
		t.Run(c.name, func(t *testing.T) {
			in, problems := load(t, c.input, config.Options{})
			wantProblem(t, problems, c.problem)
			if got := describe(in.Spec); c.want != "" && (got != c.want || problems.Count(problem.Error) > 0) {
				t.Errorf("got %s, want %s\n%s", got, c.want, report(problems))
			}
			if strings.Contains(report(problems), "secret") {
				t.Errorf("a query was printed:\n%s", report(problems))
			}
		})
	}
}
